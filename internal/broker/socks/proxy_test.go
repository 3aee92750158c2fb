package socks

import (
	"context"
	"errors"
	"net"
	"strings"
	"testing"
	"time"
)

func lookupProxyIn(variables map[string]string) *Proxy {
	return LookupProxy(func(name string) string { return variables[name] })
}

func TestLookupProxyAcceptsOnlySOCKSURLs(t *testing.T) {
	for value, expectedAddress := range map[string]string{
		"socks5://bastion.test": "bastion.test:1080", " SOCKS5H://u:p%2F@127.0.0.1:9/\r": "127.0.0.1:9", "socks://[::1]:9": "[::1]:9",
	} {
		if actual := lookupProxyIn(map[string]string{"all_proxy": value}); actual.Address != expectedAddress || actual.Variable != "all_proxy" {
			t.Errorf("%q: %+v, expected the address %s", value, actual, expectedAddress)
		}
	}
	for _, value := range []string{"", "http://proxy.test:3128", "socks.test:1080", "%"} {
		if actual := lookupProxyIn(map[string]string{"ALL_PROXY": value}); actual.IsUsedFor("mq.test:5672") {
			t.Errorf("%q: %+v, expected no proxy", value, actual)
		}
	}
}

func TestInvalidSOCKSURLFailsWithoutItsPassword(t *testing.T) {
	for _, value := range []string{"socks4://127.0.0.1:1", "socks5://", "socks5://u:hunter2%@127.0.0.1:1", "socks5://u:1/hunter2@127.0.0.1:1"} {
		proxy := lookupProxyIn(map[string]string{"ALL_PROXY": value})
		if proxy.Address != "" {
			t.Fatalf("%q: the address is %s, expected none", value, proxy.Address)
		}
		_, err := proxy.DialContext(t.Context(), "tcp", "mq.test:5672")
		if err == nil || strings.Contains(err.Error(), "hunter2") || !strings.Contains(err.Error(), "ALL_PROXY") {
			t.Errorf("%q: %v", value, err)
		}
	}
}

func TestUnresponsiveProxyFailsAtTheDeadline(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	_, err = lookupProxyIn(map[string]string{"ALL_PROXY": "socks5://" + listener.Addr().String()}).DialContext(ctx, "tcp", "mq.test:5672")
	if _, isProxyError := errors.AsType[*Error](err); !isProxyError || !strings.Contains(err.Error(), listener.Addr().String()) {
		t.Errorf("%v, expected an *Error that names the proxy", err)
	}
}

func TestMatchesNoProxy(t *testing.T) {
	for _, test := range []struct {
		noProxy, address string
		expected         bool
	}{
		{"", "localhost:5672", false},
		{"other.test,,", "127.0.0.1:5672", false},
		{"*", "10.0.0.1:5672", true},
		{"a, LOCALHOST", "localhost:5672", true},
		{".example.test", "mq.example.test.:5672", true},
		{"*.example.test", "mq.example.test:5672", true},
		{"example.test", "badexample.test:5672", false},
		{"mq.test:15672", "mq.test:15672", true},
		{"mq.test:15672", "mq.test:5672", false},
		{"10.0.0.0/8", "10.1.2.3:5672", true},
		{"2.3", "10.1.2.3:5672", false},
		{"::1", "[::1]:5672", true},
	} {
		if actual := matchesNoProxy(test.noProxy, test.address); actual != test.expected {
			t.Errorf("%+v: the result is %t", test, actual)
		}
	}
}
