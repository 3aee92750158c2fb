package exporter

import (
	"bytes"
	"compress/gzip"
	"io"
	"net/http"
	"strconv"
	"strings"

	"github.com/spillway-mq/spillway/internal/debuglog"
)

// Document is an immutable HTTP response. Its body is stored compressed, because the metrics of 10,000 queues exceed 10 MB as text.
type Document struct {
	status      int
	contentType string
	gzipBody    []byte
}

// RenderDocument returns a Document whose body is the output of render.
func RenderDocument(status int, contentType string, render func(io.Writer) error) (*Document, error) {
	var body bytes.Buffer
	compressor, err := gzip.NewWriterLevel(&body, gzip.BestSpeed)
	if err != nil {
		return nil, err
	}
	if err := render(compressor); err != nil {
		return nil, err
	}
	if err := compressor.Close(); err != nil {
		return nil, err
	}
	return &Document{status: status, contentType: contentType, gzipBody: body.Bytes()}, nil
}

// ServeHTTP writes the document, and decompresses it if the request does not accept gzip.
func (d *Document) ServeHTTP(w http.ResponseWriter, request *http.Request) {
	w.Header().Set("Content-Type", d.contentType)
	w.Header().Set("Vary", "Accept-Encoding")
	var body io.Reader = bytes.NewReader(d.gzipBody)
	if acceptsGzip(request.Header.Get("Accept-Encoding")) {
		w.Header().Set("Content-Encoding", "gzip")
	} else {
		decompressor, err := gzip.NewReader(body)
		if err != nil {
			http.Error(w, "cannot decompress the response: "+err.Error(), http.StatusInternalServerError)
			return
		}
		body = decompressor
	}
	w.WriteHeader(d.status)
	_, err := io.Copy(w, body)
	debuglog.IgnoreError("write the response to "+request.URL.Path, err)
}

// acceptsGzip reports whether an Accept-Encoding header lists gzip with a weight above 0.
func acceptsGzip(header string) bool {
	for entry := range strings.SplitSeq(strings.ReplaceAll(header, " ", ""), ",") {
		coding, weightText, hasWeight := strings.Cut(entry, ";q=")
		if strings.EqualFold(coding, "gzip") {
			weight, err := strconv.ParseFloat(weightText, 64)
			return !hasWeight || err == nil && weight > 0
		}
	}
	return false
}
