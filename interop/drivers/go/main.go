// Command driver moves records between its standard streams and a broker, through a Go client.
//
//	driver franz-go|sarama produce ADDRESS TOPIC CODEC
//	driver franz-go|sarama consume ADDRESS TOPIC
//	driver franz-go|sarama member ADDRESS TOPIC GROUP
//	driver franz-go|sarama session ADDRESS
//	driver franz-go secured ADDRESS TOPIC
//
// harness/clients/driver.py describes the commands and the line format.
package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"os/signal"
	"syscall"
	"time"
)

type client interface {
	// produce returns once every record is acknowledged.
	produce(address, topic, codec string, records []record) error
	// consume passes on the records of partition 0, from its start to its present end.
	consume(address, topic string, emit func(record)) error
	// member prints values as a member of a group, and leaves it when ctx ends.
	member(ctx context.Context, address, topic, group string) error
	transactor
}

// As MEMBER_CONFIG in harness/groups.py.
const (
	sessionTimeout    = 6 * time.Second
	heartbeatInterval = 300 * time.Millisecond
	commitInterval    = 100 * time.Millisecond
)

var clients = map[string]client{"franz-go": franzClient{}, "sarama": saramaClient{}}

var errUsage = errors.New("usage: driver franz-go|sarama produce|consume|member|session ADDRESS [TOPIC [CODEC|GROUP]]")

func main() {
	if err := run(os.Args[1:]); err != nil {
		log.Fatal(err)
	}
}

func run(args []string) error {
	if len(args) == 3 && clients[args[0]] != nil && args[1] == "session" {
		return serveSession(clients[args[0]], args[2])
	}
	if len(args) < 4 || clients[args[0]] == nil {
		return errUsage
	}
	client, command, address, topic := clients[args[0]], args[1], args[2], args[3]
	switch {
	case command == "produce" && len(args) == 5:
		records, err := readRecords(os.Stdin)
		if err != nil {
			return err
		}
		return client.produce(address, topic, args[4], records)
	case command == "consume" && len(args) == 4:
		out := bufio.NewWriter(os.Stdout)
		err := client.consume(address, topic, func(r record) { fmt.Fprintln(out, r) })
		return errors.Join(err, out.Flush())
	case command == "secured" && args[0] == "franz-go":
		return securedRoundTrip(address, topic)
	case command == "member" && len(args) == 5:
		ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
		defer stop()
		return client.member(ctx, address, topic, args[4])
	default:
		return errUsage
	}
}
