"""What an operator does to a cluster. Usage: kafka_admin.py BROKERS ACTION [ARGUMENT]..."""

import sys
import time

from confluent_kafka import OFFSET_END, Consumer, Producer, TopicPartition, admin

brokers, action, *arguments = sys.argv[1:]
client = admin.AdminClient({"bootstrap.servers": brokers})


def wait(futures):
    for future in futures.values():
        future.result()


def add_user(name, password):
    mechanism = admin.ScramCredentialInfo(admin.ScramMechanism.SCRAM_SHA_512, 4096)
    wait(client.alter_user_scram_credentials([admin.UserScramCredentialUpsertion(name, mechanism, password.encode())]))


def create_topics(partitions, *names):
    config = {"retention.ms": "-1"}
    wait(client.create_topics([admin.NewTopic(name, int(partitions), config=config) for name in names]))


def rewind(group):
    # A member that could not say goodbye stays until its session ends.
    while client.describe_consumer_groups([group])[group].result().members:
        time.sleep(0.2)
    wait(client.delete_consumer_groups([group]))


def empty(topic):
    wait(client.delete_records([TopicPartition(topic, 0, OFFSET_END)]))


def describe(topic):
    [config] = client.describe_configs([admin.ConfigResource("topic", topic)]).values()
    replicas = client.list_topics(topic, 30).topics[topic].partitions[0].replicas
    print(len(replicas), config.result()["min.insync.replicas"].value)


def first_offsets(topic):
    consumer = Consumer({"bootstrap.servers": brokers, "group.id": "operator"})
    partitions = client.list_topics(topic, 30).topics[topic].partitions
    print(sum(consumer.get_watermark_offsets(TopicPartition(topic, it), 30)[0] for it in partitions))


def double(topic, count):
    consumer = Consumer({"bootstrap.servers": brokers, "group.id": "operator"})
    consumer.assign([TopicPartition(topic, it, 0) for it in client.list_topics(topic, 30).topics[topic].partitions])
    producer = Producer({"bootstrap.servers": brokers})
    for record in consumer.consume(int(count), 30):
        producer.produce(topic, record.value(), partition=record.partition())
    producer.flush()


globals()[action](*arguments)
