package e2e

import (
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"math/big"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/spillway-mq/spillway/diagnose"
	"github.com/spillway-mq/spillway/internal/commands/setup"
	"github.com/spillway-mq/spillway/internal/localbroker"
	"github.com/spillway-mq/spillway/internal/testutil/brokertest"
	"github.com/spillway-mq/spillway/internal/testutil/tcpproxy"
)

// issueCertificate writes a CA certificate, and a server and a client certificate signed by it, each with its key. File names start with prefix.
func (u *testClient) issueCertificate(prefix string) {
	var ca *x509.Certificate
	var caKey *rsa.PrivateKey
	for i, name := range []string{"ca", "server", "client"} {
		key, err := rsa.GenerateKey(rand.Reader, 2048)
		brokertest.RequireNoError(u.T, err)
		cert := &x509.Certificate{SerialNumber: big.NewInt(int64(i + 1)), Subject: pkix.Name{CommonName: prefix + name}, NotBefore: time.Now().Add(-time.Hour),
			NotAfter: time.Now().Add(time.Hour),
			DNSNames: []string{"mq.test"}, IsCA: i == 0, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageDigitalSignature | x509.KeyUsageKeyEncipherment}
		if i == 0 {
			cert.KeyUsage |= x509.KeyUsageCertSign
			ca, caKey = cert, key
		}
		der, err := x509.CreateCertificate(rand.Reader, cert, ca, &key.PublicKey, caKey)
		brokertest.RequireNoError(u.T, err)
		private, err := x509.MarshalPKCS8PrivateKey(key)
		brokertest.RequireNoError(u.T, err)
		u.writeFile(prefix+name+".pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})))
		u.writeFile(prefix+name+".key", string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private})))
	}
}

// This test follows the README's setup steps, from an empty config to a verified replay.
func TestHeavyTLSWithLeastPrivilegeUser(t *testing.T) {
	t.Parallel()
	files := newOfflineClient(t)
	files.issueCertificate("")
	files.issueCertificate("other-")
	ports, err := localbroker.FindFreePorts(2)
	brokertest.RequireNoError(t, err)
	config := fmt.Sprintf("listeners.ssl.1 = 127.0.0.1:%d\nmanagement.ssl.ip = 127.0.0.1\nmanagement.ssl.port = %d\n"+
		"ssl_options.verify = verify_peer\nssl_options.fail_if_no_peer_cert = true\n", ports[0], ports[1])
	for _, section := range []string{"ssl_options", "management.ssl"} {
		config += fmt.Sprintf("%[1]s.cacertfile = %[2]s\n%[1]s.certfile = %[3]s\n%[1]s.keyfile = %[4]s\n", section, files.resolvePath("ca.pem"),
			files.resolvePath("server.pem"), files.resolvePath("server.key"))
	}
	u := files.withEnv("SPILLWAY_URL=", "SPILLWAY_API=")
	u.Vhost = brokertest.NewVhostOn(t, brokertest.StartIsolatedBroker(t, localbroker.Options{Config: config}))
	u.CreateDeadLetters("quorum", 50)
	done := u.startConsumer("work", 10, ackDelivery)
	u.writeFile("secret", u.Password+"\n")
	u.PutResource("users/oncall", fmt.Sprintf(`{"password":%q,"tags":"monitoring"}`, u.Password))
	u.PutResource("permissions/"+u.Vhost.Vhost+"/oncall", `{"configure":"^$","write":"^$","read":"^$"}`)
	add := func(name, flags string) {
		u.runCLI(0, append([]string{"context", "add", name, "--url", fmt.Sprintf("amqps://oncall@127.0.0.1:%d/%s", ports[0], u.Vhost.Vhost),
			"--api", fmt.Sprint("https://127.0.0.1:", ports[1]), "--password-command", "cat secret"}, strings.Fields(flags)...)...)
	}
	add("wrong-ca", "--ca-file other-ca.pem --tls-server-name mq.test")
	add("wrong-name", "--ca-file ca.pem")
	add("no-certificate", "--ca-file ca.pem --tls-server-name mq.test")
	add("prod", "--ca-file ca.pem --tls-server-name mq.test --cert-file client.pem --key-file client.key --require-reason")
	u.runCLI(1, "diagnose").assertOutputContains("unknown authority", "ca_file")
	u.runCLI(1, "diagnose", "--context", "wrong-name").assertOutputContains("127.0.0.1", "mq.test")
	u.runCLI(1, "peek", "dlq", "--context", "no-certificate").assertOutputContains("cert_file")
	u.runCLI(0, "context", "use", "prod")
	contexts := decodeJSON[setup.ContextList](u.runCLI(0, "context", "list", "-o", "json")).Contexts
	current := contexts[slices.IndexFunc(contexts, func(c setup.ListedContext) bool { return c.Current })]
	assertEqual(t, "current context, and require_reason", []any{current.Name, current.RequireReason}, []any{"prod", true})

	// A user with only the monitoring tag can diagnose, and doctor prints the set_permissions command that actions need.
	u.waitForVerdict("dlq", diagnose.Parked, "")
	report := u.runCLI(0, "doctor", "work", "dlq")
	u.assertMissingPermissions("diagnose")
	u.assertMissingPermissions("replay", "configure", "read", "write")
	grant := regexp.MustCompile(`set_permissions -p \S+ oncall '(.+?)' '(.+?)' '(.+?)'`).FindStringSubmatch(report.stdout.String())
	u.PutResource("permissions/"+u.Vhost.Vhost+"/oncall", fmt.Sprintf(`{"configure":"^$","write":%q,"read":%q}`, grant[2], grant[3]))
	u.assertMissingPermissions("replay", "configure")
	u.PutResource("permissions/"+u.Vhost.Vhost+"/oncall", fmt.Sprintf(`{"configure":%q,"write":%q,"read":%q}`, grant[1], grant[2], grant[3]))
	u.assertMissingPermissions("replay")
	u.runCLI(0, "peek", "dlq", "--limit", "1").assertOutputContains("rejected")
	amqpsAddress, httpsAddress := fmt.Sprint("127.0.0.1:", ports[0]), fmt.Sprint("127.0.0.1:", ports[1])
	bastion := tcpproxy.StartSOCKSServer(t, socksPassword, map[string]string{amqpsAddress: amqpsAddress, httpsAddress: httpsAddress})
	assertEqual(t, "amqp passed", u.withSOCKSProxy(bastion).runDoctorCheck(0, "amqp").OK, true)
	assertEqual(t, "proxied address count", len(bastion.ListRequestedAddresses()), 2)
	assertEqual(t, "moved", u.runAction(0, "replay", "dlq", "--reason", "the fix is out").Moved, 50)
	brokertest.WaitUntil(t, "all consumed", func() bool { return done.Load() == 50 })
	u.runCLI(0, "audit", "verify")
}

// assertMissingPermissions fails the test unless doctor reports that command lacks exactly the expected permissions on work and dlq.
func (u *testClient) assertMissingPermissions(command string, expected ...string) {
	u.T.Helper()
	for _, ability := range decodeJSON[setup.DoctorReport](u.runCLI(0, "doctor", "work", "dlq", "-o", "json")).Commands {
		if strings.HasPrefix(ability.Commands, command) {
			assertEqual(u.T, "works and lacks of "+command, []any{ability.Works, strings.Join(ability.Lacks, ",")},
				[]any{len(expected) == 0, strings.Join(expected, ",")})
			return
		}
	}
	u.T.Fatalf("doctor does not list command %q", command)
}

func TestDoctorFetchesNoMessage(t *testing.T) {
	runForEachQueueType(t, func(u *testClient, queueType string) {
		u.DeclareQueue("q", queueType)
		u.PublishNumbered("q", 2)
		for _, a := range decodeJSON[setup.DoctorReport](u.runCLI(0, "doctor", "-o", "json")).Commands {
			assertEqual(u.T, a.Commands, a.Lacks, []string{})
		}
		actual := u.DrainQueue("q")
		assertEqual(u.T, "messages, and redelivered", []any{len(actual), actual[0].Redelivered}, []any{2, false})
		u.runCLI(0, "__complete", "replay", "").assertOutputContains("q\n")
	})
}

func TestPasswordInURLFlagIsRedacted(t *testing.T) {
	u := newTestClient(t).withEnv("SPILLWAY_URL=", "SPILLWAY_API=")
	u.CreateDeadLetters("classic", 100)
	p := u.startCLI("replay", "dlq", "--url", u.URL(), "--api", u.API(), "--rate", "50", "--yes", allowNoConsumers)
	u.waitForMovedCount(1)
	if shown, err := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", p.Process.Pid)); err == nil && strings.Contains(string(shown), u.Password) {
		t.Error("the process list shows the password")
	}
	p.assertExitCode(0).assertOutputContains("--url amqp://lab@127.0.0.1")
	if strings.Contains(u.readFile("state/audit.jsonl"), u.Password) {
		t.Error("the audit log contains the password")
	}
}
