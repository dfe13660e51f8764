export type PublishOutcome = "routed" | "unroutable" | "held" | "duplicate" | "nacked";

/** A message's properties, named as in the HTTP API. */
export interface MessageProperties {
  content_type?: string;
  content_encoding?: string;
  headers?: Record<string, unknown>;
  delivery_mode?: number;
  priority?: number;
  correlation_id?: string;
  reply_to?: string;
  expiration?: string;
  message_id?: string;
  timestamp?: number;
  type?: string;
  user_id?: string;
  app_id?: string;
  cluster_id?: string;
}

/** A message that a client has published, and where it went. */
export interface PublishedMessage {
  vhost: string;
  /** It is empty for the default exchange. */
  exchange: string;
  routingKey: string;
  properties: MessageProperties;
  /** At most the first MiB of the body. */
  body: Buffer;
  /** The size of the whole body. */
  bodySize: number;
  /** The queues that it was routed to, in order of name. */
  queues: string[];
  /** Whether those took it. */
  outcome: PublishOutcome;
  /** When it was published, in milliseconds since 1970 by the broker's clock. */
  time: number;
}

/** The same, as the broker sends it. */
export interface PublishRecord extends Omit<PublishedMessage, "routingKey" | "body" | "bodySize" | "time"> {
  routing_key: string;
  payload: string;
  payload_encoding: "string" | "base64";
  payload_bytes: number;
  time_ms: number;
}

export function parseMessage(record: PublishRecord): PublishedMessage {
  return {
    vhost: record.vhost,
    exchange: record.exchange,
    routingKey: record.routing_key,
    properties: record.properties,
    body: Buffer.from(record.payload, record.payload_encoding === "base64" ? "base64" : "utf8"),
    bodySize: record.payload_bytes,
    queues: record.queues,
    outcome: record.outcome,
    time: record.time_ms,
  };
}
