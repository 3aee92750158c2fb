package localbroker

import (
	"context"
	"crypto/rand"
	"fmt"
	mathrand "math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"time"
)

// User is the name of the administrator. Each broker generates a new password.
const User = "lab"

const (
	// startTimeout allows for a node's first start on a busy machine.
	startTimeout = 2 * time.Minute
	// startPollInterval is short compared with a start, which takes seconds.
	startPollInterval = 100 * time.Millisecond

	// The port range is below the ephemeral range, in which an outgoing connection could take a port first.
	firstPort     = 16000
	portRangeSize = 9000
	// maxPortAttempts ends the search if loopback is unusable.
	maxPortAttempts = 1000
)

// Options configure a local broker. The zero value is one node with the management plugin.
type Options struct {
	Nodes    int
	Plugins  []string
	Config   string       // additional lines of rabbitmq.conf
	Advanced string       // terms of advanced.config
	Notify   func(string) // called before RabbitMQ is installed
}

// Broker is a local cluster. The embedded Node is Nodes[0].
type Broker struct {
	*Node
	Nodes []*Node
	// Dir is a temporary directory that Stop removes.
	Dir string

	epmd, cleanupProcess *process
}

// Start starts a broker in a temporary directory. Stop, or the exit of this process, stops it and removes the directory.
func Start(ctx context.Context, opts Options) (_ *Broker, err error) {
	if opts.Notify == nil {
		opts.Notify = func(string) {}
	}
	install, err := findInstallation(ctx, opts.Notify)
	if err != nil {
		return nil, err
	}
	root, err := os.MkdirTemp("", "spillway-lab-")
	if err != nil {
		return nil, err
	}
	b := &Broker{Dir: root}
	defer func() {
		if err != nil {
			b.Stop()
		}
	}()
	env := []string{"PATH=" + install.erlangDirectory + ":" + os.Getenv("PATH") + ":/usr/bin:/bin", "HOME=" + root, "LANG=C.UTF-8"}
	b.cleanupProcess, err = startScript(cleanupScript, env, "/", nil, root)
	if err != nil {
		return nil, err
	}
	count := max(opts.Nodes, 1)
	ports, err := FindFreePorts(1 + 4*count)
	if err != nil {
		return nil, err
	}
	// A separate epmd isolates the cluster from other Erlang nodes on the machine.
	env = append(env, fmt.Sprint("ERL_EPMD_PORT=", ports[0]), "ERL_EPMD_ADDRESS=127.0.0.1")
	b.epmd, err = startScript(supervisorScript, env, root, nil, "epmd")
	if err != nil {
		return nil, err
	}
	password := rand.Text()
	for i := range count {
		p := ports[1+4*i:]
		n := &Node{Name: fmt.Sprintf("lab%d@localhost", i+1), AMQPPort: p[0], APIPort: p[1], PrometheusPort: p[2],
			Password: password, install: install, Dir: filepath.Join(root, fmt.Sprint("node", i+1))}
		b.Nodes = append(b.Nodes, n)
		if err := n.writeConfig(env, p[3], opts); err != nil {
			return nil, err
		}
		if err := n.Restart(ctx); err != nil {
			return nil, err
		}
	}
	b.Node = b.Nodes[0]
	return b, nil
}

// Stop kills the broker and removes its files.
func (b *Broker) Stop() {
	for _, n := range b.Nodes {
		n.Kill()
	}
	b.epmd.stopAndWait()
	b.cleanupProcess.stopAndWait()
}

// FindFreePorts returns n loopback ports that nothing listens on.
func FindFreePorts(n int) ([]int, error) {
	var ports []int
	for attemptCount := 0; len(ports) < n; attemptCount++ {
		port := firstPort + mathrand.IntN(portRangeSize)
		l, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", port))
		if err != nil {
			if attemptCount > maxPortAttempts {
				return nil, fmt.Errorf("no free loopback port: %w", err)
			}
			continue
		}
		defer l.Close()
		ports = append(ports, port)
	}
	return ports, nil
}
