// Command example is a consumer whose prefetch Spillway can change. Run it as
//
//	SPILLWAY_URL=amqp://... go run ./prefetch/example orders
//
// It acks and discards every message, so use a test queue.
package main

import (
	"log"
	"os"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway-mq/spillway/prefetch"
)

func main() {
	if len(os.Args) != 2 || os.Getenv("SPILLWAY_URL") == "" {
		log.Fatal("usage: SPILLWAY_URL=amqp://... example QUEUE")
	}
	conn, err := amqp.Dial(os.Getenv("SPILLWAY_URL"))
	if err != nil {
		log.Fatal(err)
	}
	sub, err := prefetch.Consume(conn, os.Args[1], prefetch.Options{Initial: 1, Max: 200,
		OnChange: func(n int, user string) { log.Printf("prefetch is now %d (requested by %q)", n, user) }})
	if err != nil {
		log.Fatal(err)
	}
	for d := range sub.Deliveries() {
		go func() {
			time.Sleep(50 * time.Millisecond) // simulated processing
			if err := d.Ack(false); err != nil {
				log.Printf("cannot ack delivery %d: %v", d.DeliveryTag, err)
			}
		}()
	}
}
