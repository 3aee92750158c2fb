package localbroker

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway-mq/spillway/internal/debuglog"
	"github.com/spillway-mq/spillway/internal/wait"
)

// Node is one server, listening on loopback only.
type Node struct {
	Name                              string
	AMQPPort, APIPort, PrometheusPort int
	Password                          string

	install installation
	Dir     string
	env     []string
	server  *process
}

func (n *Node) writeConfig(env []string, distPort int, opts Options) error {
	conf := fmt.Sprintf(`listeners.tcp.1 = 127.0.0.1:%d
management.tcp.ip = 127.0.0.1
management.tcp.port = %d
default_user = %s
default_pass = %s
log.console = true
log.console.level = warning
log.file = false
`, n.AMQPPort, n.APIPort, User, n.Password)
	plugins := strings.Join(append([]string{"rabbitmq_management"}, opts.Plugins...), ",")
	if strings.Contains(plugins, "rabbitmq_prometheus") {
		conf += fmt.Sprintf("prometheus.tcp.ip = 127.0.0.1\nprometheus.tcp.port = %d\n", n.PrometheusPort)
	}
	if opts.Nodes > 1 {
		conf += "cluster_formation.peer_discovery_backend = classic_config\ncluster_formation.classic_config.nodes.1 = lab1@localhost\n"
		if n.Name != "lab1@localhost" {
			conf += "cluster_formation.classic_config.nodes.2 = " + n.Name + "\n"
		}
	}
	if err := os.MkdirAll(n.Dir, 0o700); err != nil {
		return err
	}
	files := map[string]string{
		"rabbitmq.conf":   conf + opts.Config + "\n",
		"plugins":         "[" + plugins + "].\n",
		"env.conf":        "",
		"advanced.config": "[" + opts.Advanced + "].\n",
	}
	for name, content := range files {
		if err := os.WriteFile(filepath.Join(n.Dir, name), []byte(content), 0o600); err != nil {
			return err
		}
	}
	const loopback = "-kernel inet_dist_use_interface {127,0,0,1}"
	n.env = append([]string{
		"RABBITMQ_NODENAME=" + n.Name,
		fmt.Sprint("RABBITMQ_DIST_PORT=", distPort),
		"RABBITMQ_CONF_ENV_FILE=" + filepath.Join(n.Dir, "env.conf"),
		"RABBITMQ_CONFIG_FILE=" + filepath.Join(n.Dir, "rabbitmq.conf"),
		"RABBITMQ_CONFIG_FILES=" + filepath.Join(n.Dir, "conf.d"),
		"RABBITMQ_ADVANCED_CONFIG_FILE=" + filepath.Join(n.Dir, "advanced.config"),
		"RABBITMQ_ENABLED_PLUGINS_FILE=" + filepath.Join(n.Dir, "plugins"),
		"RABBITMQ_MNESIA_BASE=" + filepath.Join(n.Dir, "data"),
		"RABBITMQ_LOG_BASE=" + filepath.Join(n.Dir, "log"),
		"RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS=+sbwt none +sbwtdcpu none +sbwtdio none " + loopback,
		"RABBITMQ_CTL_ERL_ARGS=" + loopback,
		"RUNNING_UNDER_SYSTEMD=true", // the start script then execs the server, so one kill stops it
	}, env...)
	return nil
}

// Kill stops the node with SIGKILL, to simulate a crash.
func (n *Node) Kill() {
	n.server.stopAndWait()
	n.server = nil
}

// Restart starts the node with its existing data and ports, and waits until AMQP and the management API respond.
func (n *Node) Restart(ctx context.Context) error {
	n.Kill()
	log, err := os.Create(filepath.Join(n.Dir, "console.log"))
	if err != nil {
		return err
	}
	defer log.Close()
	n.server, err = startScript(supervisorScript, n.env, n.Dir, log, filepath.Join(n.install.scriptDirectory, "rabbitmq-server"))
	if err != nil {
		return err
	}
	isServing, err := wait.Until(ctx, startPollInterval, startTimeout, func() (bool, error) {
		select {
		case <-n.server.done:
			return false, errors.New("rabbitmq-server exited")
		default:
			return n.isServing(ctx), nil
		}
	})
	if isServing {
		return nil
	}
	if ctx.Err() != nil {
		return ctx.Err()
	}
	debuglog.IgnoreError("wait for broker start", err)
	output, err := os.ReadFile(log.Name())
	debuglog.IgnoreError("read broker log", err)
	return fmt.Errorf("%w: rabbitmq-server in %s did not start: %s", ErrUnavailable, n.install.scriptDirectory, joinLastLines(output, 8))
}

// ReadCrashLog returns the termination reasons of the Erlang processes that crashed on the node.
func (n *Node) ReadCrashLog() (lines []string) {
	log, err := os.ReadFile(filepath.Join(n.Dir, "console.log"))
	debuglog.IgnoreError("read broker log", err)
	for _, crash := range strings.Split(string(log), "Reason for termination")[1:] {
		first := strings.SplitN(crash, "\n", 7)
		lines = append(lines, first[1:min(len(first), 6)]...)
	}
	return lines
}

func (n *Node) isServing(ctx context.Context) bool {
	conn, err := amqp.Dial(n.URL("/"))
	if err != nil {
		debuglog.IgnoreError("probe AMQP listener", err)
		return false
	}
	debuglog.IgnoreError("close probe connection", conn.Close())
	return n.CallAPI(ctx, http.MethodGet, "queues", nil) == nil && n.CallAPI(ctx, http.MethodGet, "overview", nil) == nil
}

// URL returns the administrator's AMQP URL for vhost.
func (n *Node) URL(vhost string) string {
	return fmt.Sprintf("amqp://%s:%s@127.0.0.1:%d/%s", User, n.Password, n.AMQPPort, url.PathEscape(vhost))
}

// API returns the management URL, without credentials.
func (n *Node) API() string { return fmt.Sprint("http://127.0.0.1:", n.APIPort) }

// CallAPI sends a management request as the administrator. path is relative to /api/.
func (n *Node) CallAPI(ctx context.Context, method, path string, body json.RawMessage) error {
	req, err := http.NewRequestWithContext(ctx, method, n.API()+"/api/"+path, bytes.NewReader(body))
	if err != nil {
		return err
	}
	req.SetBasicAuth(User, n.Password)
	req.Header.Set("Content-Type", "application/json")
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	reply, err := io.ReadAll(resp.Body)
	if resp.StatusCode >= 300 {
		return fmt.Errorf("%s %s: %s: %s", method, path, resp.Status, reply)
	}
	return err
}

// AddVhost creates a vhost and grants the administrator all permissions on it.
func (n *Node) AddVhost(ctx context.Context, name string) error {
	name = url.PathEscape(name)
	create := func() error { return n.CallAPI(ctx, http.MethodPut, "vhosts/"+name, []byte(`{}`)) }
	// On a busy cluster the first request can time out although the vhost starts, so retry once.
	if err := create(); err != nil && create() != nil {
		return err
	}
	return n.CallAPI(ctx, http.MethodPut, "permissions/"+name+"/"+User, []byte(`{"configure":".*","write":".*","read":".*"}`))
}

// RunCtl runs rabbitmqctl against this node.
func (n *Node) RunCtl(ctx context.Context, args ...string) error {
	cmd := exec.CommandContext(ctx, filepath.Join(n.install.scriptDirectory, "rabbitmqctl"), args...)
	cmd.Env, cmd.Dir = n.env, n.Dir
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("rabbitmqctl %s: %w: %s", args[0], err, joinLastLines(out, 5))
	}
	return nil
}
