package app

import (
	"sync"

	"github.com/spillway-mq/spillway/internal/broker/oauth"
)

// tokenSourceList has the token sources of an Env and of every Env that is derived from it.
type tokenSourceList struct {
	mu    sync.Mutex
	items []*oauth.Source
}

// addSource does nothing if source is nil.
func (l *tokenSourceList) addSource(source *oauth.Source) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if source != nil {
		l.items = append(l.items, source)
	}
}

func (l *tokenSourceList) closeAll() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, source := range l.items {
		source.Close()
	}
	l.items = nil
}
