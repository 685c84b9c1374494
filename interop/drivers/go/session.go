package main

import (
	"bufio"
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"
)

// transactor is the part of a client behind the commands in harness/clients/session.py.
type transactor interface {
	newProducer(address, transactionalID string) (producer, error)
	// copy passes count records from source to sink in one transaction, with the group's offsets.
	copy(address, group, source, sink string, count int, commit bool) error
	// read returns the values of partition 0, up to last.
	read(address, topic string, committed bool, last string) ([]string, error)
}

type producer interface {
	begin() error
	// send returns once the record is acknowledged.
	send(topic string, partition int32, value string) error
	end(commit bool) error
}

// Short, because closing a consumer waits for the fetch in progress.
const fetchWait = 50 * time.Millisecond

type session struct {
	client    transactor
	address   string
	producers map[string]producer
}

func serveSession(client transactor, address string) error {
	s := session{client, address, map[string]producer{}}
	lines := bufio.NewScanner(os.Stdin)
	for lines.Scan() {
		if values, err := s.execute(strings.Fields(lines.Text())); err != nil {
			fmt.Printf("error %q\n", err)
		} else {
			fmt.Println("ok", strings.Join(values, " "))
		}
	}
	return lines.Err()
}

func (s session) execute(words []string) ([]string, error) {
	switch words[0] {
	case "begin":
		return nil, s.begin(words[1], words[2])
	case "send":
		partition, err := strconv.ParseInt(words[3], 10, 32)
		if err != nil {
			return nil, err
		}
		return nil, s.producers[words[1]].send(words[2], int32(partition), words[4])
	case "end":
		return nil, s.producers[words[1]].end(words[2] == "commit")
	case "copy":
		count, err := strconv.Atoi(words[4])
		if err != nil {
			return nil, err
		}
		return nil, s.client.copy(s.address, words[1], words[2], words[3], count, words[5] == "commit")
	case "read":
		return s.client.read(s.address, words[1], words[2] == "read_committed", words[3])
	default:
		return nil, fmt.Errorf("unknown command %q", words[0])
	}
}

func (s session) begin(name, transactionalID string) error {
	if s.producers[name] == nil {
		created, err := s.client.newProducer(s.address, transactionalID)
		if err != nil {
			return err
		}
		s.producers[name] = created
	}
	return s.producers[name].begin()
}
