package e2e

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/spillway-mq/spillway/internal/action"
	"github.com/spillway-mq/spillway/internal/localbroker"
	"github.com/spillway-mq/spillway/internal/testutil/brokertest"
	"github.com/spillway-mq/spillway/internal/wait"
)

const (
	tokenSigningKey = "a signing key of at least 32 bytes"
	// tokenLifetime leaves a busy machine about 2 s for each refresh.
	tokenLifetime = 6 * time.Second
	// jwtPrefix starts every token that signToken returns.
	jwtPrefix = "eyJ"
)

var encodeBase64URL = base64.RawURLEncoding.EncodeToString

// startOAuthBroker starts a broker that accepts the tokens of signToken.
func startOAuthBroker(t *testing.T) *localbroker.Broker {
	return brokertest.StartIsolatedBroker(t, localbroker.Options{Plugins: []string{"rabbitmq_auth_backend_oauth2"},
		Config: "auth_backends.1 = internal\nauth_backends.2 = rabbit_auth_backend_oauth2",
		Advanced: `{rabbitmq_auth_backend_oauth2, [{resource_server_id, <<"rabbitmq">>}, {key_config, [{default_key, <<"k">>}, {signing_keys, #{<<"k">> =>
			{map, #{<<"alg">> => <<"HS256">>, <<"kty">> => <<"oct">>, <<"k">> => <<"` + encodeBase64URL([]byte(tokenSigningKey)) + `">>}}}}]}]}`})
}

func signToken(lifetime time.Duration) string {
	const scopes = `["rabbitmq.tag:monitoring","rabbitmq.read:*/*","rabbitmq.write:*/*","rabbitmq.configure:*/*"]`
	claims := fmt.Appendf(nil, `{"sub":"ana","aud":["rabbitmq"],"exp":%d,"scope":%s}`, time.Now().Add(lifetime).Round(time.Second).Unix(), scopes)
	payload := encodeBase64URL([]byte(`{"alg":"HS256","kid":"k"}`)) + "." + encodeBase64URL(claims)
	mac := hmac.New(sha256.New, []byte(tokenSigningKey))
	mac.Write([]byte(payload))
	return payload + "." + encodeBase64URL(mac.Sum(nil))
}

// newTokenClient returns a client whose current context, sso, runs the script token.sh for its token. The context basic has a password.
func newTokenClient(t *testing.T, b *localbroker.Broker) *testClient {
	u := newTestClientFor(brokertest.NewVhostOn(t, b))
	u.writeFile("token.sh", "cat token")
	u.writeFile("config.yaml", fmt.Sprintf("current: sso\ncontexts:\n  sso: {url: 'amqp://ana@127.0.0.1:%d/%s', api: %q, token_command: [sh, token.sh]}\n"+
		"  basic: {url: %q, api: %[3]q}\n", b.AMQPPort, u.Vhost.Vhost, b.API(), u.URL()))
	return u.withEnv("SPILLWAY_URL=", "SPILLWAY_API=")
}

// startTokenIssuer keeps a new token with tokenLifetime in the file "token" until the test ends.
func (u *testClient) startTokenIssuer() {
	issueToken := func(context.Context) {
		if err := os.Rename(u.writeFile("token.new", signToken(tokenLifetime)), u.resolvePath("token")); err != nil {
			u.T.Error(err)
		}
	}
	issueToken(u.T.Context())
	u.T.Cleanup(wait.RunPeriodically(u.T.Context(), tokenLifetime/30, issueToken))
}

func (p *process) assertNoToken() *process {
	p.user.T.Helper()
	assertEqual(p.user.T, "the output has a token", strings.Contains(p.stdout.String()+p.stderr.String(), jwtPrefix), false)
	return p
}

func TestBearerTokenAuthentication(t *testing.T) {
	t.Parallel()
	u := newTokenClient(t, startOAuthBroker(t))
	u.CreateDeadLetters("classic", 5)
	u.writeFile("token", signToken(time.Hour)+"forged")
	u.runCLI(1, "diagnose").assertOutputContains("token")

	u.writeFile("token", signToken(-time.Minute))
	u.runCLI(1, "replay", "dlq", "--yes", allowNoConsumers).assertOutputContains("expired", "token_command").assertNoToken()
	check := u.runDoctorCheck(1, "token")
	assertEqual(t, "passed, and has a fix", []bool{check.OK, check.Fix != nil}, []bool{false, true})

	// The first token is refused, which causes one refresh.
	u.writeFile("token", "\ufeff"+signToken(time.Hour)+" \r\n")
	u.writeFile("token.sh", "if [ -e started ]; then cat token; else touch started; echo revoked-opaque; fi")
	assertEqual(t, "moved", u.runAction(0, "replay", "dlq", allowNoConsumers).Moved, 5)
	assertEqual(t, "the log has a token", strings.Contains(u.readFile("state/audit.jsonl"), jwtPrefix), false)
	assertEqual(t, "refresh passed", u.runDoctorCheck(0, "token-refresh").OK, true)

	u.writeFile("token.sh", "cat token && rm token")
	assertEqual(t, "refresh passed", u.runDoctorCheck(0, "token-refresh").OK, false)
}

func TestLongTokenRefresh(t *testing.T) {
	b := startOAuthBroker(t)
	const rate = 50
	const messageCount = rate * int(3*tokenLifetime/time.Second+2)
	rateFlag := fmt.Sprint("--rate=", rate)
	runSubtest := func(name string, test func(u *testClient)) {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			u := newTokenClient(t, b)
			u.CreateDeadLetters("quorum", messageCount)
			u.startTokenIssuer()
			test(u)
		})
	}

	for name, args := range map[string][]string{
		"replay":         {"replay", "dlq"},
		"remote forward": {"forward", "dlq", "--to", "work", "--context", "basic", "--to-context", "sso"},
	} {
		runSubtest(name+" outlives three tokens", func(u *testClient) {
			p := u.runCLI(0, append(args, rateFlag, allowNoConsumers, "--yes", "--debug", "-o", "json")...).assertNoToken()
			outcome := decodeJSON[action.Outcome](p)
			assertEqual(u.T, "outlived three tokens", outcome.Seconds > 3*tokenLifetime.Seconds(), true)
			assertEqual(u.T, "the broker closed a connection", strings.Contains(p.stderr.String(), "by_broker"), false)
			assertEqual(u.T, "possible duplicates", outcome.Duplicates, 0)
			u.drainAndAssertIDs("work", brokertest.ListIDs(messageCount, nil))
		})
	}

	for name, script := range map[string]string{
		"fails": "cat token >&2; exit 1", "hangs": "sleep 600", "prints no token": "echo Please log in",
		"prints a refused token": `echo "$(cat token)x"`, "prints the same token": "cat first-token",
	} {
		runSubtest("replay stops when the command "+name, func(u *testClient) {
			u.writeFile("token.sh", "if [ -e first-token ]; then "+script+"; else tee first-token < token; fi")
			p := u.runCLI(5, "replay", "dlq", rateFlag, allowNoConsumers, "--yes", "--debug", "-o", "json").assertNoToken()
			outcome := decodeJSON[action.Outcome](p)
			assertEqual(u.T, "the error names token_command", strings.Contains(*outcome.Error, "token_command"), true)
			assertEqual(u.T, "the broker closed a connection", strings.Contains(p.stderr.String(), "by_broker"), false)
			assertEqual(u.T, "moved", outcome.Moved, int64(u.FetchReadyCount("work")))
			assertEqual(u.T, "duplicates", u.drainAndCountDuplicates(messageCount, "dlq", "work"), 0)
		})
	}

	runSubtest("serve outlives three tokens", func(u *testClient) {
		server := u.startServe("--interval", "1s", "--debug")
		brokertest.RequireNoError(u.T, wait.Sleep(u.T.Context(), 3*tokenLifetime))
		u.DeclareQueue("late", "classic")
		u.PublishNumbered("late", 7)
		server.waitForMetric("spillway_queue_ready", `queue="late"`, 7)
		server.stopWithSignal()
		assertEqual(u.T, "a request was refused", strings.Contains(server.assertNoToken().stderr.String(), "status=401"), false)
	})
}
