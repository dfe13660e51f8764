"""MQTT: a dashboard gets the retained state of each sensor, and then a new reading exactly once."""

import os
from queue import Queue

from paho.mqtt.client import Client, MQTTMessage, MQTTv5
from paho.mqtt.enums import CallbackAPIVersion


def connect(client_id: str) -> Client:
    client = Client(CallbackAPIVersion.VERSION2, client_id, protocol=MQTTv5)
    client.connect("127.0.0.1", int(os.environ.get("MQTT_PORT", "1883")))
    client.loop_start()
    return client


sensors = connect("sensors")
for room, heat in [("attic", "17"), ("hall", "21")]:
    sensors.publish(f"house/{room}/heat", heat, qos=1, retain=True).wait_for_publish()

inbox: Queue[MQTTMessage] = Queue()
dashboard = connect("dashboard")
dashboard.on_message = lambda _client, _data, message: inbox.put(message)
dashboard.subscribe("house/+/heat", qos=2)
state = {message.topic: message.payload for message in [inbox.get(timeout=10), inbox.get(timeout=10)]}
assert state == {"house/attic/heat": b"17", "house/hall/heat": b"21"}, state

sensors.publish("house/hall/heat", "22", qos=2, retain=True).wait_for_publish()
reading = inbox.get(timeout=10)
assert (reading.payload, reading.qos) == (b"22", 2), reading.payload

for client in [sensors, dashboard]:
    client.disconnect()
    client.loop_stop()
