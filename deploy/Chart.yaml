apiVersion: v2
name: fiscalstream
description: Fiscalstream's ingresses and workers, on a Kafka of your own
version: 0.1.0
kubeVersion: ">=1.27.0-0"
