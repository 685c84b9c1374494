package main

import (
	"bytes"
	"context"
	"errors"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"
)

type franzProducer struct{ client *kgo.Client }

func (franzClient) newProducer(address, transactionalID string) (producer, error) {
	client, err := kgo.NewClient(
		kgo.SeedBrokers(address),
		kgo.TransactionalID(transactionalID),
		kgo.RecordPartitioner(kgo.ManualPartitioner()),
	)
	return franzProducer{client}, err
}

func (p franzProducer) begin() error { return p.client.BeginTransaction() }

func (p franzProducer) send(topic string, partition int32, value string) error {
	message := &kgo.Record{Topic: topic, Partition: partition, Value: []byte(value)}
	return p.client.ProduceSync(context.Background(), message).FirstErr()
}

func (p franzProducer) end(commit bool) error {
	return p.client.EndTransaction(context.Background(), kgo.TransactionEndTry(commit))
}

func (franzClient) copy(address, group, source, sink string, count int, commit bool) error {
	ctx := context.Background()
	session, err := kgo.NewGroupTransactSession(
		kgo.SeedBrokers(address),
		kgo.TransactionalID(group),
		kgo.ConsumerGroup(group),
		kgo.ConsumeTopics(source),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()),
		kgo.FetchMaxWait(fetchWait),
	)
	if err != nil {
		return err
	}
	defer session.Close()

	if err := session.Begin(); err != nil {
		return err
	}
	for count > 0 {
		fetches := session.PollRecords(ctx, count)
		if err := fetches.Err(); err != nil {
			return err
		}
		for _, message := range fetches.Records() {
			copied := &kgo.Record{Topic: sink, Value: bytes.ToUpper(message.Value)}
			if err := session.ProduceSync(ctx, copied).FirstErr(); err != nil {
				return err
			}
			count--
		}
	}
	committed, err := session.End(ctx, kgo.TransactionEndTry(commit))
	if err == nil && committed != commit {
		return errors.New("the client aborted instead")
	}
	return err
}

func (franzClient) read(address, topic string, committed bool, last string) ([]string, error) {
	isolation := kgo.ReadUncommitted()
	if committed {
		isolation = kgo.ReadCommitted()
	}
	client, err := kgo.NewClient(
		kgo.SeedBrokers(address),
		kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{topic: {0: kgo.NewOffset().AtStart()}}),
		kgo.FetchIsolationLevel(isolation),
		kgo.FetchMaxWait(fetchWait),
	)
	if err != nil {
		return nil, err
	}
	defer client.Close()

	var values []string
	for !slices.Contains(values, last) {
		fetches := client.PollFetches(context.Background())
		if err := fetches.Err(); err != nil {
			return nil, err
		}
		fetches.EachRecord(func(message *kgo.Record) { values = append(values, string(message.Value)) })
	}
	return values, nil
}
