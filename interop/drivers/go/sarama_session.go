package main

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/IBM/sarama"
)

type saramaProducer struct{ sarama.SyncProducer }

func (saramaClient) newProducer(address, transactionalID string) (producer, error) {
	return newSaramaProducer(address, transactionalID)
}

func newSaramaProducer(address, transactionalID string) (saramaProducer, error) {
	config := sarama.NewConfig()
	config.Producer.Transaction.ID = transactionalID
	config.Producer.Idempotent = true
	config.Producer.RequiredAcks = sarama.WaitForAll
	config.Net.MaxOpenRequests = 1
	config.Producer.Return.Successes = true
	config.Producer.Partitioner = sarama.NewManualPartitioner
	created, err := sarama.NewSyncProducer([]string{address}, config)
	return saramaProducer{created}, err
}

func (p saramaProducer) begin() error { return p.BeginTxn() }

func (p saramaProducer) send(topic string, partition int32, value string) error {
	message := &sarama.ProducerMessage{Topic: topic, Partition: partition, Value: sarama.StringEncoder(value)}
	_, _, err := p.SendMessage(message)
	return err
}

func (p saramaProducer) end(commit bool) error {
	if commit {
		return p.CommitTxn()
	}
	return p.AbortTxn()
}

func (saramaClient) copy(address, group, source, sink string, count int, commit bool) error {
	producer, err := newSaramaProducer(address, group)
	if err != nil {
		return err
	}
	defer producer.Close()
	member, err := sarama.NewConsumerGroup([]string{address}, group, saramaReading(true))
	if err != nil {
		return err
	}
	defer member.Close()

	outcome := errors.New("the member got no partition")
	// The generation ends when the handler returns.
	err = member.Consume(context.Background(), []string{source}, claimHandler(func(messages <-chan *sarama.ConsumerMessage) {
		outcome = producer.copy(messages, group, sink, count, commit)
	}))
	return errors.Join(err, outcome)
}

func (p saramaProducer) copy(messages <-chan *sarama.ConsumerMessage, group, sink string, count int, commit bool) error {
	if err := p.begin(); err != nil {
		return err
	}
	for range count {
		message, open := <-messages
		if !open {
			return errors.New("the member lost its partition")
		}
		if err := p.send(sink, 0, strings.ToUpper(string(message.Value))); err != nil {
			return err
		}
		if err := p.AddMessageToTxn(message, group, nil); err != nil {
			return err
		}
	}
	return p.end(commit)
}

type claimHandler func(<-chan *sarama.ConsumerMessage)

func (claimHandler) Setup(sarama.ConsumerGroupSession) error   { return nil }
func (claimHandler) Cleanup(sarama.ConsumerGroupSession) error { return nil }

func (handle claimHandler) ConsumeClaim(_ sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	handle(claim.Messages())
	return nil
}

func (saramaClient) read(address, topic string, committed bool, last string) ([]string, error) {
	consumer, err := sarama.NewConsumer([]string{address}, saramaReading(committed))
	if err != nil {
		return nil, err
	}
	defer consumer.Close()
	partition, err := consumer.ConsumePartition(topic, 0, sarama.OffsetOldest)
	if err != nil {
		return nil, err
	}
	defer partition.Close()

	var values []string
	for !slices.Contains(values, last) {
		select {
		case err := <-partition.Errors():
			return nil, err
		case message := <-partition.Messages():
			values = append(values, string(message.Value))
		}
	}
	return values, nil
}

func saramaReading(committed bool) *sarama.Config {
	config := sarama.NewConfig()
	config.Consumer.Return.Errors = true
	config.Consumer.Offsets.Initial = sarama.OffsetOldest
	config.Consumer.Offsets.AutoCommit.Enable = false
	config.Consumer.MaxWaitTime = fetchWait
	if committed {
		config.Consumer.IsolationLevel = sarama.ReadCommitted
	}
	return config
}
