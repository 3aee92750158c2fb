package e2e

import (
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"maps"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"golang.org/x/crypto/bcrypt"

	"github.com/spillway-mq/spillway/internal/commands/diagnosis"
	"github.com/spillway-mq/spillway/internal/testutil/brokertest"
)

// The vhost has too many queues for the history of each to be fetched.
func TestServeExportsEveryQueueAndPollsAtItsOwnInterval(t *testing.T) {
	skipUnlessInstalled(t, "promtool")
	u := newTestClient(t)
	u.declareMany(70)
	u.DeclareQueue("a\"b\\c\nd", "classic")
	u.PublishNumbered("q1", 30)
	u.ConsumeN("q1", 30, ackDelivery)
	u.PublishNumbered("q2", 5)
	server := u.startServe("--cluster", "eu")
	labels := fmt.Sprintf(`{cluster="eu",vhost=%q,queue="q1"}`, u.Vhost.Vhost)
	for name, expected := range map[string]float64{
		"published_total": 30, "delivered_total": 30, "acked_total": 30, "auto_acked_total": 0, "redelivered_total": 0, "ready": 0, "unacked": 0, "consumers": 0,
	} {
		server.waitForMetric("spillway_queue_"+name, labels, expected)
	}
	server.waitForMetric("spillway_queue_published_total", `queue="q2"`, 5)
	_, metrics := server.fetchPath("/metrics")
	assertEqual(t, "queues with a counter", strings.Count(metrics, "\nspillway_queue_acked_total{"), 71)
	u.runShell(0, "promtool check metrics < "+u.writeFile("metrics.txt", metrics))

	_, body := server.fetchPath("/api/v1/queues")
	var served map[string]json.RawMessage
	var document diagnosis.Diagnosis
	brokertest.RequireNoError(t, json.Unmarshal([]byte(body), &served))
	brokertest.RequireNoError(t, json.Unmarshal([]byte(body), &document))
	printed := decodeJSON[map[string]json.RawMessage](u.runCLI(0, "diagnose", "--all", "--fail-on", "none", "-o", "json"))
	assertEqual(t, "JSON keys", slices.Sorted(maps.Keys(served)), slices.Sorted(maps.Keys(printed)))
	assertEqual(t, "queues in the JSON", len(document.Queues), 71)
	server.stopWithSignal()

	server = u.startServe("--interval", "1h", "--debug")
	server.waitForMetric("spillway_up", "", 1)
	for range 20 {
		server.fetchPath("/metrics")
		server.fetchPath("/api/v1/queues")
	}
	server.stopWithSignal()
	assertEqual(t, "polls", strings.Count(server.stderr.String(), "path=/api/health/checks/alarms "), 1)
}

func TestServeWithoutBrokerUsesWebConfig(t *testing.T) {
	t.Parallel()
	u := newOfflineClient(t)
	certificateSource := httptest.NewTLSServer(http.NotFoundHandler())
	defer certificateSource.Close()
	certificate := certificateSource.TLS.Certificates[0]
	key, err := x509.MarshalPKCS8PrivateKey(certificate.PrivateKey)
	brokertest.RequireNoError(t, err)
	u.writeFile("server.key", string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})))
	u.writeFile("server.crt", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate.Certificate[0]})))
	hash, err := bcrypt.GenerateFromPassword([]byte("s3cret"), bcrypt.MinCost)
	brokertest.RequireNoError(t, err)
	config := fmt.Sprintf("tls_server_config: {cert_file: server.crt, key_file: server.key}\nbasic_auth_users: {prometheus: %q}\n", hash)
	server := u.startServe("--web.config.file", u.writeFile("web.yml", config))
	for _, test := range []struct {
		credentials, path string
		expectedStatus    int
	}{
		{"", "/metrics", http.StatusUnauthorized},
		{"prometheus:wrong@", "/api/v1/queues", http.StatusUnauthorized},
		{"prometheus:s3cret@", "/metrics", http.StatusOK},
		{"prometheus:s3cret@", "/healthz", http.StatusOK},
		{"prometheus:s3cret@", "/api/v1/queues", http.StatusServiceUnavailable},
	} {
		response, err := certificateSource.Client().Get("https://" + test.credentials + server.address + test.path)
		brokertest.RequireNoError(t, err)
		brokertest.RequireNoError(t, response.Body.Close())
		assertEqual(t, "status of "+test.credentials+test.path, response.StatusCode, test.expectedStatus)
	}
	server.stopWithSignal()
}

func TestServeRejectsInvalidInput(t *testing.T) {
	u := newTestClient(t)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	brokertest.RequireNoError(t, err)
	defer listener.Close()
	const listenFlag = "--listen=127.0.0.1:0"
	u.runCLI(2, "serve", "--listen", "9877").assertOutputContains("--listen")
	u.runCLI(2, "serve", listenFlag, "orders[").assertOutputContains("orders[")
	u.runCLI(2, "serve", listenFlag, "--alertmanager", "user:"+u.Password+"@127.0.0.1:1").assertOutputContains("--alertmanager")
	u.runCLI(1, "serve", "--listen", listener.Addr().String()).assertOutputContains("--listen")
	u.runCLI(1, "serve", listenFlag, "--web.config.file", u.writeFile("web.yml", "tls: true")).assertOutputContains("web.yml")
	u.runCLI(1, "serve", listenFlag, "missing").assertOutputContains("missing")
	u.runCLI(1, "serve", listenFlag, "--vhost", "missing").assertOutputContains("missing")
	u.withEnv("SPILLWAY_URL="+strings.Replace(u.URL(), u.Password, "wrong", 1)).runCLI(1, "serve", listenFlag)
}

func TestServeRerunsPasswordCommandAfterRotation(t *testing.T) {
	u := newTestClient(t)
	userURL := u.AddUser("monitoring", "", "", "")
	userName, _, _ := strings.Cut(strings.TrimPrefix(userURL, "amqp://"), ":")
	u.writeFile("config.yaml", fmt.Sprintf("current: prod\ncontexts:\n  prod: {url: %q, api: %q, password_command: [cat, %q]}\n",
		strings.Replace(userURL, ":"+u.Password, "", 1), u.API(), u.writeFile("password", u.Password)))
	server := u.withEnv("SPILLWAY_URL=", "SPILLWAY_API=").startServe("--interval", "200ms")
	server.waitForMetric("spillway_up", "", 1)
	u.PutResource("users/"+userName, `{"password":"rotated","tags":"monitoring"}`)
	server.waitForMetric("spillway_up", "", 0)
	u.writeFile("password", "rotated")
	server.waitForMetric("spillway_up", "", 1)
	server.stopWithSignal()
}
