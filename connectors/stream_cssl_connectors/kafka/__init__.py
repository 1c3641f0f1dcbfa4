"""Kafka topics that announce scenes."""
