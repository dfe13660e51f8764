openapi: 3.1.0
info:
  title: Leveret HTTP API
  version: '0.1.0'
  description: |
    The management API of Leveret, which follows that of RabbitMQ 4.2. `http-api.md` explains its conventions.

    The `security` of each operation names the user tag that it needs. `administrator` includes every other tag, and `policymaker` and
    `monitoring` each include `management`. Most operations in a virtual host also need the user to have permissions there. With
    OAuth 2, a bearer token can take the place of the name and the password.

    Names in a path are percent-encoded. The schemas of objects that accept `columns` require no fields, because `columns` can leave out
    any of them. In a request body, most booleans and integers can also be given as strings.
servers: [{ url: 'http://localhost:15672' }]
tags:
  - { name: queues, description: Queues and streams }
  - { name: exchanges, description: Exchanges }
  - { name: bindings, description: Bindings from exchanges to queues and to other exchanges }
  - { name: messages, description: 'Publishing, getting, looking at and moving messages' }
  - name: clients
    description: Connections, channels and consumers. Without the `monitoring` tag, users see only their own connections and channels
  - { name: vhosts, description: Virtual hosts and their limits }
  - { name: users, description: 'Users, their passwords and their limits' }
  - { name: permissions, description: Permissions and topic permissions }
  - { name: policies, description: Policies and operator policies }
  - { name: parameters, description: 'Parameters, global parameters and the cluster''s name' }
  - { name: links, description: 'Shovels and federation links as they run, and a migration' }
  - { name: definitions, description: 'Everything but messages, as one document. An import only adds and updates' }
  - { name: overview, description: 'The broker as a whole, and its nodes' }
  - { name: node, description: Control of a node and its cluster }
  - name: health
    description: Probes and health checks. RabbitMQ's checks of things that cannot fail in Leveret pass whenever the broker runs
  - { name: metrics, description: Metrics for Prometheus }

paths:
  /api/queues:
    get:
      operationId: listQueues
      tags: [queues]
      summary: List all queues
      security: [{ basic: [management] }]
      parameters:
        [{ $ref: '#/components/parameters/columns' }, { $ref: '#/components/parameters/sort' }, { $ref: '#/components/parameters/reverse' },
         { $ref: '#/components/parameters/page' }, { $ref: '#/components/parameters/pageSize' }, { $ref: '#/components/parameters/search' },
         { $ref: '#/components/parameters/regex' }, { $ref: '#/components/parameters/lengthsAge' },
         { $ref: '#/components/parameters/lengthsIncr' }, { $ref: '#/components/parameters/msgAge' },
         { $ref: '#/components/parameters/msgIncr' }]
      responses: { '200': { $ref: '#/components/responses/QueueList' }, default: { $ref: '#/components/responses/Error' } }
  /api/queues/detailed:
    get:
      operationId: listQueuesDetailed
      tags: [queues]
      summary: List all queues, exactly as `/api/queues` does
      security: [{ basic: [management] }]
      parameters:
        [{ $ref: '#/components/parameters/columns' }, { $ref: '#/components/parameters/sort' }, { $ref: '#/components/parameters/reverse' },
         { $ref: '#/components/parameters/page' }, { $ref: '#/components/parameters/pageSize' }, { $ref: '#/components/parameters/search' },
         { $ref: '#/components/parameters/regex' }, { $ref: '#/components/parameters/lengthsAge' },
         { $ref: '#/components/parameters/lengthsIncr' }, { $ref: '#/components/parameters/msgAge' },
         { $ref: '#/components/parameters/msgIncr' }]
      responses: { '200': { $ref: '#/components/responses/QueueList' }, default: { $ref: '#/components/responses/Error' } }
  /api/queues/{vhost}:
    parameters: [{ $ref: '#/components/parameters/vhost' }]
    get:
      operationId: listVhostQueues
      tags: [queues]
      summary: List the queues of a virtual host
      security: [{ basic: [management] }]
      parameters:
        [{ $ref: '#/components/parameters/columns' }, { $ref: '#/components/parameters/sort' }, { $ref: '#/components/parameters/reverse' },
         { $ref: '#/components/parameters/page' }, { $ref: '#/components/parameters/pageSize' }, { $ref: '#/components/parameters/search' },
         { $ref: '#/components/parameters/regex' }, { $ref: '#/components/parameters/lengthsAge' },
         { $ref: '#/components/parameters/lengthsIncr' }, { $ref: '#/components/parameters/msgAge' },
         { $ref: '#/components/parameters/msgIncr' }]
      responses: { '200': { $ref: '#/components/responses/QueueList' }, default: { $ref: '#/components/responses/Error' } }
  /api/queues/{vhost}/{queue}:
    parameters: [{ $ref: '#/components/parameters/vhost' }, { $ref: '#/components/parameters/queue' }]
    get:
      operationId: getQueue
      tags: [queues]
      summary: Get a queue, with its consumers
      security: [{ basic: [management] }]
      parameters:
        [{ $ref: '#/components/parameters/columns' }, { $ref: '#/components/parameters/lengthsAge' },
         { $ref: '#/components/parameters/lengthsIncr' }, { $ref: '#/components/parameters/msgAge' },
         { $ref: '#/components/parameters/msgIncr' }]
      responses: { '200': { $ref: '#/components/responses/Queue' }, default: { $ref: '#/components/responses/Error' } }
    put:
      operationId: declareQueue
      tags: [queues]
      summary: Declare a queue
      description: Needs the configure permission on the queue.
      security: [{ basic: [management] }]
      requestBody: { content: { application/json: { schema: { $ref: '#/components/schemas/QueueSpec' } } } }
      responses:
        '201': { $ref: '#/components/responses/Created' }
        '204': { $ref: '#/components/responses/Existed' }
        default: { $ref: '#/components/responses/Error' }
    patch:
      operationId: alterQueue
      tags: [queues]
      summary: Replace the arguments of a queue, and keep its messages, bindings and consumers
      description: Needs the configure permission on the queue. Unless it is forced, it answers 409 if messages would be dropped.
      security: [{ basic: [management] }]
      parameters: [{ $ref: '#/components/parameters/report' }, { $ref: '#/components/parameters/dryRun' }]
      requestBody: { required: true, content: { application/json: { schema: { $ref: '#/components/schemas/AlterSpec' } } } }
      responses:
        '200':
          description: With `report=true`, what the change came to. With `dry_run=true`, the dry run
          content:
            application/json:
              schema: { oneOf: [{ $ref: '#/components/schemas/AlteredQueue' }, { $ref: '#/components/schemas/DryRun' }] }
        '204': { $ref: '#/components/responses/Done' }
        default: { $ref: '#/components/responses/Error' }
    delete:
      operationId: deleteQueue
      tags: [queues]
      summary: Delete a queue
      description: Needs the configure permission on the queue.
      security: [{ basic: [management] }]
      parameters:
        - { $ref: '#/components/parameters/ifEmpty' }
        - { $ref: '#/components/parameters/ifUnused' }
        - { $ref: '#/components/parameters/report' }
        - { $ref: '#/components/parameters/dryRun' }
      responses:
        '200': { $ref: '#/components/responses/DeletedQueue' }
        '204': { $ref: '#/components/responses/Done' }
        default: { $ref: '#/components/responses/Error' }
  /api/queues/{vhost}/{queue}/contents:
    parameters: [{ $ref: '#/components/parameters/vhost' }, { $ref: '#/components/parameters/queue' }]
    delete:
      operationId: purgeQueue
      tags: [queues]
      summary: Purge a queue
      description: Needs the read permission on the queue.
      security: [{ basic: [management] }]
      parameters: [{ $ref: '#/components/parameters/dryRun' }]
      responses:
        '200': { $ref: '#/components/responses/DryRun' }
        '204': { $ref: '#/components/responses/Done' }
        default: { $ref: '#/components/responses/Error' }
  /api/rebalance/queues:
    post:
      operationId: rebalanceQueues
      tags: [queues]
      summary: Accept a request to rebalance queues, which has no effect
      security: [{ basic: [administrator] }]
      responses: { '204': { $ref: '#/components/responses/Done' }, default: { $ref: '#/components/responses/Error' } }

  /api/exchanges:
    get:
      operationId: listExchanges
      tags: [exchanges]
      summary: List all exchanges
      security: [{ basic: [management] }]
      parameters:
        [{ $ref: '#/components/parameters/columns' }, { $ref: '#/components/parameters/sort' }, { $ref: '#/components/parameters/reverse' },
         { $ref: '#/components/parameters/page' }, { $ref: '#/components/parameters/pageSize' }, { $ref: '#/components/parameters/search' },
         { $ref: '#/components/parameters/regex' }, { $ref: '#/components/parameters/msgAge' }, { $ref: '#/components/parameters/msgIncr' }]
      responses: { '200': { $ref: '#/components/responses/ExchangeList' }, default: { $ref: '#/components/responses/Error' } }
  /api/exchanges/{vhost}:
    parameters: [{ $ref: '#/components/parameters/vhost' }]
    get:
      operationId: listVhostExchanges
      tags: [exchanges]
      summary: List the exchanges of a virtual host
      security: [{ basic: [management] }]
      parameters:
        [{ $ref: '#/components/parameters/columns' }, { $ref: '#/components/parameters/sort' }, { $ref: '#/components/parameters/reverse' },
         { $ref: '#/components/parameters/page' }, { $ref: '#/components/parameters/pageSize' }, { $ref: '#/components/parameters/search' },
         { $ref: '#/components/parameters/regex' }, { $ref: '#/components/parameters/msgAge' }, { $ref: '#/components/parameters/msgIncr' }]
      responses: { '200': { $ref: '#/components/responses/ExchangeList' }, default: { $ref: '#/components/responses/Error' } }
  /api/exchanges/{vhost}/{exchange}:
    parameters: [{ $ref: '#/components/parameters/vhost' }, { $ref: '#/components/parameters/exchange' }]
    get:
      operationId: getExchange
      tags: [exchanges]
      summary: Get an exchange
      security: [{ basic: [management] }]
      parameters:
        [{ $ref: '#/components/parameters/columns' }, { $ref: '#/components/parameters/msgAge' },
         { $ref: '#/components/parameters/msgIncr' }]
      responses: { '200': { $ref: '#/components/responses/Exchange' }, default: { $ref: '#/components/responses/Error' } }
    put:
      operationId: declareExchange
      tags: [exchanges]
      summary: Declare an exchange
      description: Needs the configure permission on the exchange.
      security: [{ basic: [management] }]
      requestBody: { content: { application/json: { schema: { $ref: '#/components/schemas/ExchangeSpec' } } } }
      responses:
        '201': { $ref: '#/components/responses/Created' }
        '204': { $ref: '#/components/responses/Existed' }
        default: { $ref: '#/components/responses/Error' }
    delete:
      operationId: deleteExchange
      tags: [exchanges]
      summary: Delete an exchange
      description: Needs the configure permission on the exchange.
      security: [{ basic: [management] }]
      parameters: [{ $ref: '#/components/parameters/ifUnused' }, { $ref: '#/components/parameters/dryRun' }]
      responses:
        '200': { $ref: '#/components/responses/DryRun' }
        '204': { $ref: '#/components/responses/Done' }
        default: { $ref: '#/components/responses/Error' }

  /api/bindings:
    get:
      operationId: listBindings
      tags: [bindings]
      summary: List all bindings
      security: [{ basic: [management] }]
      parameters:
        [{ $ref: '#/components/parameters/columns' }, { $ref: '#/components/parameters/sort' }, { $ref: '#/components/parameters/reverse' },
         { $ref: '#/components/parameters/page' }, { $ref: '#/components/parameters/pageSize' }, { $ref: '#/components/parameters/search' },
         { $ref: '#/components/parameters/regex' }]
      responses: { '200': { $ref: '#/components/responses/BindingList' }, default: { $ref: '#/components/responses/Error' } }
  /api/bindings/{vhost}:
    parameters: [{ $ref: '#/components/parameters/vhost' }]
    get:
      operationId: listVhostBindings
      tags: [bindings]
      summary: List the bindings of a virtual host
      security: [{ basic: [management] }]
      parameters:
        [{ $ref: '#/components/parameters/columns' }, { $ref: '#/components/parameters/sort' }, { $ref: '#/components/parameters/reverse' },
         { $ref: '#/components/parameters/page' }, { $ref: '#/components/parameters/pageSize' }, { $ref: '#/components/parameters/search' },
         { $ref: '#/components/parameters/regex' }]
      responses: { '200': { $ref: '#/components/responses/BindingList' }, default: { $ref: '#/components/responses/Error' } }
  /api/queues/{vhost}/{queue}/bindings:
    parameters: [{ $ref: '#/components/parameters/vhost' }, { $ref: '#/components/parameters/queue' }]
    get:
      operationId: listQueueBindings
      tags: [bindings]
      summary: List the bindings to a queue
      security: [{ basic: [management] }]
      parameters:
        [{ $ref: '#/components/parameters/columns' }, { $ref: '#/components/parameters/sort' }, { $ref: '#/components/parameters/reverse' },
         { $ref: '#/components/parameters/page' }, { $ref: '#/components/parameters/pageSize' }, { $ref: '#/components/parameters/search' },
         { $ref: '#/components/parameters/regex' }]
      responses: { '200': { $ref: '#/components/responses/BindingList' }, default: { $ref: '#/components/responses/Error' } }
  /api/exchanges/{vhost}/{exchange}/bindings/source:
    parameters: [{ $ref: '#/components/parameters/vhost' }, { $ref: '#/components/parameters/exchange' }]
    get:
      operationId: listBindingsFromExchange
      tags: [bindings]
      summary: List the bindings from an exchange
      security: [{ basic: [management] }]
      parameters:
        [{ $ref: '#/components/parameters/columns' }, { $ref: '#/components/parameters/sort' }, { $ref: '#/components/parameters/reverse' },
         { $ref: '#/components/parameters/page' }, { $ref: '#/components/parameters/pageSize' }, { $ref: '#/components/parameters/search' },
         { $ref: '#/components/parameters/regex' }]
      responses: { '200': { $ref: '#/components/responses/BindingList' }, default: { $ref: '#/components/responses/Error' } }
  /api/exchanges/{vhost}/{exchange}/bindings/destination:
    parameters: [{ $ref: '#/components/parameters/vhost' }, { $ref: '#/components/parameters/exchange' }]
    get:
      operationId: listBindingsToExchange
      tags: [bindings]
      summary: List the bindings to an exchange
      security: [{ basic: [management] }]
      parameters:
        [{ $ref: '#/components/parameters/columns' }, { $ref: '#/components/parameters/sort' }, { $ref: '#/components/parameters/reverse' },
         { $ref: '#/components/parameters/page' }, { $ref: '#/components/parameters/pageSize' }, { $ref: '#/components/parameters/search' },
         { $ref: '#/components/parameters/regex' }]
      responses: { '200': { $ref: '#/components/responses/BindingList' }, default: { $ref: '#/components/responses/Error' } }
  /api/bindings/{vhost}/e/{source}/{kind}/{destination}:
    parameters:
      [{ $ref: '#/components/parameters/vhost' }, { $ref: '#/components/parameters/source' }, { $ref: '#/components/parameters/kind' },
       { $ref: '#/components/parameters/destination' }]
    get:
      operationId: listBindingsBetween
      tags: [bindings]
      summary: List the bindings between a source and a destination
      security: [{ basic: [management] }]
      parameters:
        [{ $ref: '#/components/parameters/columns' }, { $ref: '#/components/parameters/sort' }, { $ref: '#/components/parameters/reverse' },
         { $ref: '#/components/parameters/page' }, { $ref: '#/components/parameters/pageSize' }, { $ref: '#/components/parameters/search' },
         { $ref: '#/components/parameters/regex' }]
      responses: { '200': { $ref: '#/components/responses/BindingList' }, default: { $ref: '#/components/responses/Error' } }
    post:
      operationId: createBinding
      tags: [bindings]
      summary: Create a binding
      description: Needs the read permission on the source, and the write permission on the destination.
      security: [{ basic: [management] }]
      requestBody: { content: { application/json: { schema: { $ref: '#/components/schemas/BindingSpec' } } } }
      responses:
        '201':
          description: The binding exists
          headers: { Location: { schema: { type: string }, description: A relative path that ends in the `properties_key` } }
        default: { $ref: '#/components/responses/Error' }
  /api/bindings/{vhost}/e/{source}/{kind}/{destination}/{key}:
    parameters:
      - { $ref: '#/components/parameters/vhost' }
      - { $ref: '#/components/parameters/source' }
      - { $ref: '#/components/parameters/kind' }
      - { $ref: '#/components/parameters/destination' }
      - { name: key, in: path, required: true, schema: { type: string }, description: The `properties_key` of the binding }
    get:
      operationId: getBinding
      tags: [bindings]
      summary: Get a binding
      security: [{ basic: [management] }]
      parameters: [{ $ref: '#/components/parameters/columns' }]
      responses: { '200': { $ref: '#/components/responses/Binding' }, default: { $ref: '#/components/responses/Error' } }
    delete:
      operationId: deleteBinding
      tags: [bindings]
      summary: Delete a binding
      description: Needs the read permission on the source, and the write permission on the destination.
      security: [{ basic: [management] }]
      parameters: [{ $ref: '#/components/parameters/dryRun' }]
      responses:
        '200': { $ref: '#/components/responses/DryRun' }
        '204': { $ref: '#/components/responses/Done' }
        default: { $ref: '#/components/responses/Error' }

  /api/exchanges/{vhost}/{exchange}/publish:
    parameters: [{ $ref: '#/components/parameters/vhost' }, { $ref: '#/components/parameters/exchange' }]
    post:
      operationId: publishMessage
      tags: [messages]
      summary: Publish a message
      description: Needs the write permission on the exchange.
      security: [{ basic: [management] }]
      parameters:
        - name: details
          in: query
          description: Say what became of the message, and answer 200 even if a queue refused it
          schema: { type: boolean, default: false }
      requestBody: { required: true, content: { application/json: { schema: { $ref: '#/components/schemas/PublishSpec' } } } }
      responses: { '200': { $ref: '#/components/responses/Published' }, default: { $ref: '#/components/responses/Error' } }
  /api/exchanges/{vhost}/{exchange}/explain:
    parameters: [{ $ref: '#/components/parameters/vhost' }, { $ref: '#/components/parameters/exchange' }]
    post:
      operationId: explainRouting
      tags: [messages]
      summary: Say which queues a message would reach, and why
      description: Needs the read or write permission on the exchange.
      security: [{ basic: [management] }]
      requestBody: { required: true, content: { application/json: { schema: { $ref: '#/components/schemas/ExplainSpec' } } } }
      responses: { '200': { $ref: '#/components/responses/Explanation' }, default: { $ref: '#/components/responses/Error' } }
  /api/queues/{vhost}/{queue}/get:
    parameters: [{ $ref: '#/components/parameters/vhost' }, { $ref: '#/components/parameters/queue' }]
    post:
      operationId: getMessages
      tags: [messages]
      summary: Take messages from a queue, and settle them
      description: Needs the read permission on the queue.
      security: [{ basic: [management] }]
      parameters: [{ $ref: '#/components/parameters/dryRun' }]
      requestBody: { required: true, content: { application/json: { schema: { $ref: '#/components/schemas/GetSpec' } } } }
      responses:
        '200':
          description: The messages. With `dry_run=true`, the dry run
          content:
            application/json:
              schema: { oneOf: [{ type: array, items: { $ref: '#/components/schemas/Message' } }, { $ref: '#/components/schemas/DryRun' }] }
        default: { $ref: '#/components/responses/Error' }
  /api/queues/{vhost}/{queue}/messages:
    parameters: [{ $ref: '#/components/parameters/vhost' }, { $ref: '#/components/parameters/queue' }]
    get:
      operationId: listMessages
      tags: [messages]
      summary: List ready messages without changing the queue
      description: Needs the read permission on the queue.
      security: [{ basic: [management] }]
      parameters:
        [{ $ref: '#/components/parameters/filter' }, { $ref: '#/components/parameters/offset' }, { $ref: '#/components/parameters/count' },
         { $ref: '#/components/parameters/encoding' }, { $ref: '#/components/parameters/truncate' }]
      responses: { '200': { $ref: '#/components/responses/MessageArray' }, default: { $ref: '#/components/responses/Error' } }
  /api/queues/{vhost}/{queue}/dead-letters:
    parameters: [{ $ref: '#/components/parameters/vhost' }, { $ref: '#/components/parameters/queue' }]
    get:
      operationId: groupDeadLetters
      tags: [messages]
      summary: Count a queue's dead letters by reason
      description: Needs the read permission on the queue.
      security: [{ basic: [management] }]
      parameters: [{ name: count, in: query, schema: { type: integer, minimum: 0 }, description: Reads only the first messages }]
      responses: { '200': { $ref: '#/components/responses/DeadLetters' }, default: { $ref: '#/components/responses/Error' } }
  /api/queues/{vhost}/{queue}/unacked:
    parameters: [{ $ref: '#/components/parameters/vhost' }, { $ref: '#/components/parameters/queue' }]
    get:
      operationId: listUnacked
      tags: [messages]
      summary: List unacknowledged messages, oldest delivery first
      description: Needs the read permission on the queue.
      security: [{ basic: [management] }]
      parameters:
        [{ $ref: '#/components/parameters/offset' }, { $ref: '#/components/parameters/count' },
         { $ref: '#/components/parameters/encoding' }, { $ref: '#/components/parameters/truncate' }]
      responses:
        '200':
          description: The messages, each with its holder
          content: { application/json: { schema: { type: array, items: { $ref: '#/components/schemas/UnackedMessage' } } } }
        default: { $ref: '#/components/responses/Error' }
  /api/queues/{vhost}/{queue}/pause:
    parameters: [{ $ref: '#/components/parameters/vhost' }, { $ref: '#/components/parameters/queue' }]
    put:
      operationId: pauseQueue
      tags: [queues]
      summary: Stop the deliveries of a queue
      description: Needs the configure permission on the queue.
      security: [{ basic: [management] }]
      responses: { '204': { $ref: '#/components/responses/Done' }, default: { $ref: '#/components/responses/Error' } }
  /api/queues/{vhost}/{queue}/resume:
    parameters: [{ $ref: '#/components/parameters/vhost' }, { $ref: '#/components/parameters/queue' }]
    put:
      operationId: resumeQueue
      tags: [queues]
      summary: Let a paused queue deliver again
      description: Needs the configure permission on the queue.
      security: [{ basic: [management] }]
      responses: { '204': { $ref: '#/components/responses/Done' }, default: { $ref: '#/components/responses/Error' } }
  /api/queues/{vhost}/{queue}/move:
    parameters: [{ $ref: '#/components/parameters/vhost' }, { $ref: '#/components/parameters/queue' }]
    post:
      operationId: moveMessages
      tags: [messages]
      summary: Move ready messages to another queue
      description: Needs the read permission on the queue, and the write permission on the target or on `amq.default`.
      security: [{ basic: [management] }]
      parameters: [{ $ref: '#/components/parameters/progress' }, { $ref: '#/components/parameters/dryRun' }]
      requestBody: { required: true, content: { application/json: { schema: { $ref: '#/components/schemas/MoveSpec' } } } }
      responses: { '200': { $ref: '#/components/responses/Moved' }, default: { $ref: '#/components/responses/Error' } }
  /api/queues/{vhost}/{queue}/redrive:
    parameters: [{ $ref: '#/components/parameters/vhost' }, { $ref: '#/components/parameters/queue' }]
    post:
      operationId: redriveMessages
      tags: [messages]
      summary: Move dead letters back to their original queues
      description: Needs the read permission on the queue, and the write permission on the target or on `amq.default`.
      security: [{ basic: [management] }]
      parameters: [{ $ref: '#/components/parameters/progress' }, { $ref: '#/components/parameters/dryRun' }]
      requestBody: { content: { application/json: { schema: { $ref: '#/components/schemas/RedriveSpec' } } } }
      responses: { '200': { $ref: '#/components/responses/Moved' }, default: { $ref: '#/components/responses/Error' } }
  /api/exchanges/{vhost}/{exchange}/scheduled:
    parameters: [{ $ref: '#/components/parameters/vhost' }, { $ref: '#/components/parameters/exchange' }]
    get:
      operationId: listScheduledMessages
      tags: [messages]
      summary: List scheduled messages, soonest first
      description: Needs the read permission on the exchange.
      security: [{ basic: [management] }]
      parameters:
        [{ $ref: '#/components/parameters/offset' }, { $ref: '#/components/parameters/count' },
         { $ref: '#/components/parameters/encoding' }, { $ref: '#/components/parameters/truncate' }]
      responses: { '200': { $ref: '#/components/responses/ScheduledMessageArray' }, default: { $ref: '#/components/responses/Error' } }
    delete:
      operationId: cancelScheduledMessage
      tags: [messages]
      summary: Cancel one scheduled message
      description: Needs the write permission on the exchange.
      security: [{ basic: [management] }]
      parameters:
        - { $ref: '#/components/parameters/scheduledKey' }
        - { $ref: '#/components/parameters/report' }
        - { $ref: '#/components/parameters/dryRun' }
      responses:
        '200': { $ref: '#/components/responses/Cancelled' }
        '204': { $ref: '#/components/responses/Done' }
        default: { $ref: '#/components/responses/Error' }
  /api/exchanges/{vhost}/{exchange}/scheduled/{id}:
    parameters:
      - { $ref: '#/components/parameters/vhost' }
      - { $ref: '#/components/parameters/exchange' }
      - { name: id, in: path, required: true, schema: { type: string }, description: The `message_id` property }
    delete:
      operationId: cancelScheduledMessages
      tags: [messages]
      summary: Cancel the scheduled messages that have an id
      description: Needs the write permission on the exchange.
      security: [{ basic: [management] }]
      parameters: [{ $ref: '#/components/parameters/report' }, { $ref: '#/components/parameters/dryRun' }]
      responses:
        '200': { $ref: '#/components/responses/Cancelled' }
        '204': { $ref: '#/components/responses/Done' }
        default: { $ref: '#/components/responses/Error' }
  /api/exchanges/{vhost}/{exchange}/transactions:
    parameters: [{ $ref: '#/components/parameters/vhost' }, { $ref: '#/components/parameters/exchange' }]
    get:
      operationId: listHalfMessages
      tags: [messages]
      summary: List half messages
      description: Needs the read permission on the exchange.
      security: [{ basic: [management] }]
      parameters:
        [{ $ref: '#/components/parameters/offset' }, { $ref: '#/components/parameters/count' },
         { $ref: '#/components/parameters/encoding' }, { $ref: '#/components/parameters/truncate' }]
      responses: { '200': { $ref: '#/components/responses/HalfMessageArray' }, default: { $ref: '#/components/responses/Error' } }
  /api/exchanges/{vhost}/{exchange}/transactions/{id}:
    parameters:
      - { $ref: '#/components/parameters/vhost' }
      - { $ref: '#/components/parameters/exchange' }
      - { name: id, in: path, required: true, schema: { type: string }, description: The header `x-transaction-id` }
    post:
      operationId: resolveHalfMessage
      tags: [messages]
      summary: Commit or roll back a half message
      description: Needs the write permission on the exchange.
      security: [{ basic: [management] }]
      parameters: [{ $ref: '#/components/parameters/report' }, { $ref: '#/components/parameters/dryRun' }]
      requestBody: { required: true, content: { application/json: { schema: { $ref: '#/components/schemas/Resolution' } } } }
      responses:
        '200': { $ref: '#/components/responses/Resolved' }
        '204': { $ref: '#/components/responses/Done' }
        default: { $ref: '#/components/responses/Error' }

  /api/connections:
    get:
      operationId: listConnections
      tags: [clients]
      summary: List connections
      security: [{ basic: [management] }]
      parameters:
        [{ $ref: '#/components/parameters/columns' }, { $ref: '#/components/parameters/sort' }, { $ref: '#/components/parameters/reverse' },
         { $ref: '#/components/parameters/page' }, { $ref: '#/components/parameters/pageSize' }, { $ref: '#/components/parameters/search' },
         { $ref: '#/components/parameters/regex' }, { $ref: '#/components/parameters/dataAge' },
         { $ref: '#/components/parameters/dataIncr' }]
      responses: { '200': { $ref: '#/components/responses/ConnectionList' }, default: { $ref: '#/components/responses/Error' } }
  /api/vhosts/{vhost}/connections:
    parameters: [{ $ref: '#/components/parameters/vhost' }]
    get:
      operationId: listVhostConnections
      tags: [clients]
      summary: List the connections of a virtual host
      security: [{ basic: [management] }]
      parameters:
        [{ $ref: '#/components/parameters/columns' }, { $ref: '#/components/parameters/sort' }, { $ref: '#/components/parameters/reverse' },
         { $ref: '#/components/parameters/page' }, { $ref: '#/components/parameters/pageSize' }, { $ref: '#/components/parameters/search' },
         { $ref: '#/components/parameters/regex' }, { $ref: '#/components/parameters/dataAge' },
         { $ref: '#/components/parameters/dataIncr' }]
      responses: { '200': { $ref: '#/components/responses/ConnectionList' }, default: { $ref: '#/components/responses/Error' } }
  /api/connections/{connection}:
    parameters: [{ $ref: '#/components/parameters/connection' }]
    get:
      operationId: getConnection
      tags: [clients]
      summary: Get a connection
      security: [{ basic: [management] }]
      parameters:
        [{ $ref: '#/components/parameters/columns' }, { $ref: '#/components/parameters/dataAge' },
         { $ref: '#/components/parameters/dataIncr' }]
      responses: { '200': { $ref: '#/components/responses/Connection' }, default: { $ref: '#/components/responses/Error' } }
    delete:
      operationId: closeConnection
      tags: [clients]
      summary: Close a connection
      description: Closing another user's connection needs the `administrator` tag.
      security: [{ basic: [management] }]
      parameters: [{ $ref: '#/components/parameters/reason' }, { $ref: '#/components/parameters/dryRun' }]
      responses:
        '200': { $ref: '#/components/responses/DryRun' }
        '204': { $ref: '#/components/responses/Done' }
        default: { $ref: '#/components/responses/Error' }
  /api/connections/username/{user}:
    parameters: [{ $ref: '#/components/parameters/user' }]
    get:
      operationId: listUserConnections
      tags: [clients]
      summary: List the connections of a user
      security: [{ basic: [management] }]
      parameters:
        [{ $ref: '#/components/parameters/columns' }, { $ref: '#/components/parameters/sort' }, { $ref: '#/components/parameters/reverse' },
         { $ref: '#/components/parameters/page' }, { $ref: '#/components/parameters/pageSize' }, { $ref: '#/components/parameters/search' },
         { $ref: '#/components/parameters/regex' }, { $ref: '#/components/parameters/dataAge' },
         { $ref: '#/components/parameters/dataIncr' }]
      responses: { '200': { $ref: '#/components/responses/ConnectionList' }, default: { $ref: '#/components/responses/Error' } }
    delete:
      operationId: closeUserConnections
      tags: [clients]
      summary: Close the connections of a user
      description: Closing another user's connection needs the `administrator` tag.
      security: [{ basic: [management] }]
      parameters: [{ $ref: '#/components/parameters/reason' }, { $ref: '#/components/parameters/dryRun' }]
      responses:
        '200': { $ref: '#/components/responses/DryRun' }
        '204': { $ref: '#/components/responses/Done' }
        default: { $ref: '#/components/responses/Error' }
  /api/channels:
    get:
      operationId: listChannels
      tags: [clients]
      summary: List channels
      security: [{ basic: [management] }]
      parameters:
        [{ $ref: '#/components/parameters/columns' }, { $ref: '#/components/parameters/sort' }, { $ref: '#/components/parameters/reverse' },
         { $ref: '#/components/parameters/page' }, { $ref: '#/components/parameters/pageSize' }, { $ref: '#/components/parameters/search' },
         { $ref: '#/components/parameters/regex' }, { $ref: '#/components/parameters/msgAge' }, { $ref: '#/components/parameters/msgIncr' }]
      responses: { '200': { $ref: '#/components/responses/ChannelList' }, default: { $ref: '#/components/responses/Error' } }
  /api/vhosts/{vhost}/channels:
    parameters: [{ $ref: '#/components/parameters/vhost' }]
    get:
      operationId: listVhostChannels
      tags: [clients]
      summary: List the channels of a virtual host
      security: [{ basic: [management] }]
      parameters:
        [{ $ref: '#/components/parameters/columns' }, { $ref: '#/components/parameters/sort' }, { $ref: '#/components/parameters/reverse' },
         { $ref: '#/components/parameters/page' }, { $ref: '#/components/parameters/pageSize' }, { $ref: '#/components/parameters/search' },
         { $ref: '#/components/parameters/regex' }, { $ref: '#/components/parameters/msgAge' }, { $ref: '#/components/parameters/msgIncr' }]
      responses: { '200': { $ref: '#/components/responses/ChannelList' }, default: { $ref: '#/components/responses/Error' } }
  /api/connections/{connection}/channels:
    parameters: [{ $ref: '#/components/parameters/connection' }]
    get:
      operationId: listConnectionChannels
      tags: [clients]
      summary: List the channels of a connection
      security: [{ basic: [management] }]
      parameters:
        [{ $ref: '#/components/parameters/columns' }, { $ref: '#/components/parameters/sort' }, { $ref: '#/components/parameters/reverse' },
         { $ref: '#/components/parameters/page' }, { $ref: '#/components/parameters/pageSize' }, { $ref: '#/components/parameters/search' },
         { $ref: '#/components/parameters/regex' }, { $ref: '#/components/parameters/msgAge' }, { $ref: '#/components/parameters/msgIncr' }]
      responses: { '200': { $ref: '#/components/responses/ChannelList' }, default: { $ref: '#/components/responses/Error' } }
  /api/channels/{channel}:
    parameters: [{ name: channel, in: path, required: true, schema: { type: string }, description: The `name` of a channel }]
    get:
      operationId: getChannel
      tags: [clients]
      summary: Get a channel, with its consumers
      security: [{ basic: [management] }]
      parameters:
        [{ $ref: '#/components/parameters/columns' }, { $ref: '#/components/parameters/msgAge' },
         { $ref: '#/components/parameters/msgIncr' }]
      responses: { '200': { $ref: '#/components/responses/Channel' }, default: { $ref: '#/components/responses/Error' } }
  /api/consumers:
    get:
      operationId: listConsumers
      tags: [clients]
      summary: List consumers
      security: [{ basic: [management] }]
      parameters:
        [{ $ref: '#/components/parameters/columns' }, { $ref: '#/components/parameters/sort' }, { $ref: '#/components/parameters/reverse' },
         { $ref: '#/components/parameters/page' }, { $ref: '#/components/parameters/pageSize' }, { $ref: '#/components/parameters/search' },
         { $ref: '#/components/parameters/regex' }]
      responses: { '200': { $ref: '#/components/responses/ConsumerList' }, default: { $ref: '#/components/responses/Error' } }
  /api/consumers/{vhost}:
    parameters: [{ $ref: '#/components/parameters/vhost' }]
    get:
      operationId: listVhostConsumers
      tags: [clients]
      summary: List the consumers of a virtual host
      security: [{ basic: [management] }]
      parameters:
        [{ $ref: '#/components/parameters/columns' }, { $ref: '#/components/parameters/sort' }, { $ref: '#/components/parameters/reverse' },
         { $ref: '#/components/parameters/page' }, { $ref: '#/components/parameters/pageSize' }, { $ref: '#/components/parameters/search' },
         { $ref: '#/components/parameters/regex' }]
      responses: { '200': { $ref: '#/components/responses/ConsumerList' }, default: { $ref: '#/components/responses/Error' } }

  /api/vhosts:
    get:
      operationId: listVhosts
      tags: [vhosts]
      summary: List virtual hosts
      security: [{ basic: [management] }]
      parameters:
        [{ $ref: '#/components/parameters/columns' }, { $ref: '#/components/parameters/sort' }, { $ref: '#/components/parameters/reverse' },
         { $ref: '#/components/parameters/page' }, { $ref: '#/components/parameters/pageSize' }, { $ref: '#/components/parameters/search' },
         { $ref: '#/components/parameters/regex' }, { $ref: '#/components/parameters/lengthsAge' },
         { $ref: '#/components/parameters/lengthsIncr' }, { $ref: '#/components/parameters/msgAge' },
         { $ref: '#/components/parameters/msgIncr' }]
      responses: { '200': { $ref: '#/components/responses/VhostList' }, default: { $ref: '#/components/responses/Error' } }
  /api/vhosts/{vhost}:
    parameters: [{ $ref: '#/components/parameters/vhost' }]
    get:
      operationId: getVhost
      tags: [vhosts]
      summary: Get a virtual host
      security: [{ basic: [administrator] }]
      parameters:
        [{ $ref: '#/components/parameters/columns' }, { $ref: '#/components/parameters/lengthsAge' },
         { $ref: '#/components/parameters/lengthsIncr' }, { $ref: '#/components/parameters/msgAge' },
         { $ref: '#/components/parameters/msgIncr' }]
      responses: { '200': { $ref: '#/components/responses/Vhost' }, default: { $ref: '#/components/responses/Error' } }
    put:
      operationId: putVhost
      tags: [vhosts]
      summary: Create or update a virtual host
      security: [{ basic: [administrator] }]
      requestBody: { content: { application/json: { schema: { $ref: '#/components/schemas/VhostSpec' } } } }
      responses:
        '201': { $ref: '#/components/responses/Created' }
        '204': { $ref: '#/components/responses/Existed' }
        default: { $ref: '#/components/responses/Error' }
    delete:
      operationId: deleteVhost
      tags: [vhosts]
      summary: Delete a virtual host with everything in it
      security: [{ basic: [administrator] }]
      parameters: [{ $ref: '#/components/parameters/dryRun' }]
      responses:
        '200': { $ref: '#/components/responses/DryRun' }
        '204': { $ref: '#/components/responses/Done' }
        default: { $ref: '#/components/responses/Error' }
  /api/vhosts/{vhost}/deletion/protection:
    parameters: [{ $ref: '#/components/parameters/vhost' }]
    post:
      operationId: protectVhost
      tags: [vhosts]
      summary: Protect a virtual host from deletion
      security: [{ basic: [administrator] }]
      responses: { '204': { $ref: '#/components/responses/Done' }, default: { $ref: '#/components/responses/Error' } }
    delete:
      operationId: unprotectVhost
      tags: [vhosts]
      summary: Allow a virtual host to be deleted
      security: [{ basic: [administrator] }]
      responses: { '204': { $ref: '#/components/responses/Done' }, default: { $ref: '#/components/responses/Error' } }
  /api/vhosts/{vhost}/start/{node}:
    parameters: [{ $ref: '#/components/parameters/vhost' }, { $ref: '#/components/parameters/node' }]
    post:
      operationId: startVhost
      tags: [vhosts]
      summary: Accept a request to start a virtual host, which has no effect
      security: [{ basic: [administrator] }]
      responses: { '204': { $ref: '#/components/responses/Done' }, default: { $ref: '#/components/responses/Error' } }
  /api/node/trace/{vhost}:
    parameters: [{ $ref: '#/components/parameters/vhost' }]
    put:
      operationId: startTracing
      tags: [vhosts]
      summary: Turn the firehose on
      security: [{ basic: [administrator] }]
      responses: { '204': { $ref: '#/components/responses/Done' }, default: { $ref: '#/components/responses/Error' } }
    delete:
      operationId: stopTracing
      tags: [vhosts]
      summary: Turn the firehose off
      security: [{ basic: [administrator] }]
      responses: { '204': { $ref: '#/components/responses/Done' }, default: { $ref: '#/components/responses/Error' } }
  /api/vhost-limits:
    get:
      operationId: listVhostLimits
      tags: [vhosts]
      summary: List the limits of all virtual hosts
      security: [{ basic: [management] }]
      parameters:
        [{ $ref: '#/components/parameters/columns' }, { $ref: '#/components/parameters/sort' }, { $ref: '#/components/parameters/reverse' },
         { $ref: '#/components/parameters/page' }, { $ref: '#/components/parameters/pageSize' }, { $ref: '#/components/parameters/search' },
         { $ref: '#/components/parameters/regex' }]
      responses: { '200': { $ref: '#/components/responses/VhostLimitsList' }, default: { $ref: '#/components/responses/Error' } }
  /api/vhost-limits/{vhost}:
    parameters: [{ $ref: '#/components/parameters/vhost' }]
    get:
      operationId: getVhostLimits
      tags: [vhosts]
      summary: List the limits of a virtual host
      security: [{ basic: [management] }]
      parameters:
        [{ $ref: '#/components/parameters/columns' }, { $ref: '#/components/parameters/sort' }, { $ref: '#/components/parameters/reverse' },
         { $ref: '#/components/parameters/page' }, { $ref: '#/components/parameters/pageSize' }, { $ref: '#/components/parameters/search' },
         { $ref: '#/components/parameters/regex' }]
      responses: { '200': { $ref: '#/components/responses/VhostLimitsList' }, default: { $ref: '#/components/responses/Error' } }
  /api/vhost-limits/{vhost}/{name}:
    parameters:
      - { $ref: '#/components/parameters/vhost' }
      - { name: name, in: path, required: true, schema: { type: string, enum: [max-connections, max-queues] } }
    put:
      operationId: setVhostLimit
      tags: [vhosts]
      summary: Set a limit of a virtual host
      security: [{ basic: [administrator] }]
      requestBody: { required: true, content: { application/json: { schema: { $ref: '#/components/schemas/LimitSpec' } } } }
      responses: { '204': { $ref: '#/components/responses/Done' }, default: { $ref: '#/components/responses/Error' } }
    delete:
      operationId: clearVhostLimit
      tags: [vhosts]
      summary: Clear a limit of a virtual host
      security: [{ basic: [administrator] }]
      responses: { '204': { $ref: '#/components/responses/Done' }, default: { $ref: '#/components/responses/Error' } }

  /api/whoami:
    get:
      operationId: whoami
      tags: [users]
      summary: Get the user who is logged in
      security: [{ basic: [management] }]
      responses: { '200': { $ref: '#/components/responses/Caller' }, default: { $ref: '#/components/responses/Error' } }
  /api/users:
    get:
      operationId: listUsers
      tags: [users]
      summary: List users
      security: [{ basic: [administrator] }]
      parameters:
        [{ $ref: '#/components/parameters/columns' }, { $ref: '#/components/parameters/sort' }, { $ref: '#/components/parameters/reverse' },
         { $ref: '#/components/parameters/page' }, { $ref: '#/components/parameters/pageSize' }, { $ref: '#/components/parameters/search' },
         { $ref: '#/components/parameters/regex' }]
      responses: { '200': { $ref: '#/components/responses/UserList' }, default: { $ref: '#/components/responses/Error' } }
  /api/users/without-permissions:
    get:
      operationId: listUsersWithoutPermissions
      tags: [users]
      summary: List the users who have no permissions
      security: [{ basic: [administrator] }]
      parameters:
        [{ $ref: '#/components/parameters/columns' }, { $ref: '#/components/parameters/sort' }, { $ref: '#/components/parameters/reverse' },
         { $ref: '#/components/parameters/page' }, { $ref: '#/components/parameters/pageSize' }, { $ref: '#/components/parameters/search' },
         { $ref: '#/components/parameters/regex' }]
      responses: { '200': { $ref: '#/components/responses/UserList' }, default: { $ref: '#/components/responses/Error' } }
  /api/users/bulk-delete:
    post:
      operationId: deleteUsers
      tags: [users]
      summary: Delete several users, and close their connections
      security: [{ basic: [administrator] }]
      parameters: [{ $ref: '#/components/parameters/dryRun' }]
      requestBody: { required: true, content: { application/json: { schema: { $ref: '#/components/schemas/UserNames' } } } }
      responses:
        '200': { $ref: '#/components/responses/DryRun' }
        '204': { $ref: '#/components/responses/Done' }
        default: { $ref: '#/components/responses/Error' }
  /api/users/{user}:
    parameters: [{ $ref: '#/components/parameters/user' }]
    get:
      operationId: getUser
      tags: [users]
      summary: Get a user
      security: [{ basic: [administrator] }]
      parameters: [{ $ref: '#/components/parameters/columns' }]
      responses: { '200': { $ref: '#/components/responses/User' }, default: { $ref: '#/components/responses/Error' } }
    put:
      operationId: putUser
      tags: [users]
      summary: Create or replace a user
      security: [{ basic: [administrator] }]
      requestBody: { required: true, content: { application/json: { schema: { $ref: '#/components/schemas/UserSpec' } } } }
      responses:
        '201': { $ref: '#/components/responses/Created' }
        '204': { $ref: '#/components/responses/Existed' }
        default: { $ref: '#/components/responses/Error' }
    patch:
      operationId: changeUser
      tags: [users]
      summary: Change the given fields of a user
      security: [{ basic: [administrator] }]
      requestBody: { required: true, content: { application/json: { schema: { $ref: '#/components/schemas/UserChange' } } } }
      responses: { '204': { $ref: '#/components/responses/Done' }, default: { $ref: '#/components/responses/Error' } }
    delete:
      operationId: deleteUser
      tags: [users]
      summary: Delete a user, and close their connections
      security: [{ basic: [administrator] }]
      parameters: [{ $ref: '#/components/parameters/dryRun' }]
      responses:
        '200': { $ref: '#/components/responses/DryRun' }
        '204': { $ref: '#/components/responses/Done' }
        default: { $ref: '#/components/responses/Error' }
  /api/user-limits:
    get:
      operationId: listUserLimits
      tags: [users]
      summary: List the limits of all users
      security: [{ basic: [management] }]
      parameters:
        [{ $ref: '#/components/parameters/columns' }, { $ref: '#/components/parameters/sort' }, { $ref: '#/components/parameters/reverse' },
         { $ref: '#/components/parameters/page' }, { $ref: '#/components/parameters/pageSize' }, { $ref: '#/components/parameters/search' },
         { $ref: '#/components/parameters/regex' }]
      responses: { '200': { $ref: '#/components/responses/UserLimitsList' }, default: { $ref: '#/components/responses/Error' } }
  /api/user-limits/{user}:
    parameters: [{ $ref: '#/components/parameters/user' }]
    get:
      operationId: getUserLimits
      tags: [users]
      summary: List the limits of a user
      security: [{ basic: [management] }]
      parameters:
        [{ $ref: '#/components/parameters/columns' }, { $ref: '#/components/parameters/sort' }, { $ref: '#/components/parameters/reverse' },
         { $ref: '#/components/parameters/page' }, { $ref: '#/components/parameters/pageSize' }, { $ref: '#/components/parameters/search' },
         { $ref: '#/components/parameters/regex' }]
      responses: { '200': { $ref: '#/components/responses/UserLimitsList' }, default: { $ref: '#/components/responses/Error' } }
  /api/user-limits/{user}/{name}:
    parameters:
      - { $ref: '#/components/parameters/user' }
      - { name: name, in: path, required: true, schema: { type: string, enum: [max-connections, max-channels] } }
    put:
      operationId: setUserLimit
      tags: [users]
      summary: Set a limit of a user
      security: [{ basic: [administrator] }]
      requestBody: { required: true, content: { application/json: { schema: { $ref: '#/components/schemas/LimitSpec' } } } }
      responses: { '204': { $ref: '#/components/responses/Done' }, default: { $ref: '#/components/responses/Error' } }
    delete:
      operationId: clearUserLimit
      tags: [users]
      summary: Clear a limit of a user
      security: [{ basic: [administrator] }]
      responses: { '204': { $ref: '#/components/responses/Done' }, default: { $ref: '#/components/responses/Error' } }
  /api/audit:
    get:
      operationId: listAuditRecords
      tags: [users]
      summary: List the recent audit records, the newest first
      security: [{ basic: [administrator] }]
      parameters:
        [{ $ref: '#/components/parameters/columns' }, { $ref: '#/components/parameters/sort' }, { $ref: '#/components/parameters/reverse' },
         { $ref: '#/components/parameters/page' }, { $ref: '#/components/parameters/pageSize' }, { $ref: '#/components/parameters/search' },
         { $ref: '#/components/parameters/regex' }]
      responses: { '200': { $ref: '#/components/responses/AuditRecordList' }, default: { $ref: '#/components/responses/Error' } }
  /api/auth:
    get:
      operationId: getAuthSettings
      tags: [users]
      summary: Say whether the console has single sign-on
      security: []
      responses: { '200': { $ref: '#/components/responses/AuthSettings' } }
  /api/auth/hash_password/{password}:
    parameters: [{ name: password, in: path, required: true, schema: { type: string } }]
    get:
      operationId: hashPassword
      tags: [users]
      summary: Hash a password
      security: [{ basic: [administrator] }]
      responses: { '200': { $ref: '#/components/responses/PasswordHash' }, default: { $ref: '#/components/responses/Error' } }
  /api/node/authenticate:
    post:
      operationId: authenticate
      tags: [users]
      summary: Check a name and a password
      security: [{ basic: [administrator] }]
      requestBody: { required: true, content: { application/json: { schema: { $ref: '#/components/schemas/Login' } } } }
      responses: { '200': { $ref: '#/components/responses/Authenticated' }, default: { $ref: '#/components/responses/Error' } }

  /api/permissions:
    get:
      operationId: listPermissions
      tags: [permissions]
      summary: List all permissions
      security: [{ basic: [administrator] }]
      parameters:
        [{ $ref: '#/components/parameters/columns' }, { $ref: '#/components/parameters/sort' }, { $ref: '#/components/parameters/reverse' },
         { $ref: '#/components/parameters/page' }, { $ref: '#/components/parameters/pageSize' }, { $ref: '#/components/parameters/search' },
         { $ref: '#/components/parameters/regex' }]
      responses: { '200': { $ref: '#/components/responses/PermissionList' }, default: { $ref: '#/components/responses/Error' } }
  /api/users/{user}/permissions:
    parameters: [{ $ref: '#/components/parameters/user' }]
    get:
      operationId: listUserPermissions
      tags: [permissions]
      summary: List the permissions of a user
      security: [{ basic: [administrator] }]
      parameters:
        [{ $ref: '#/components/parameters/columns' }, { $ref: '#/components/parameters/sort' }, { $ref: '#/components/parameters/reverse' },
         { $ref: '#/components/parameters/page' }, { $ref: '#/components/parameters/pageSize' }, { $ref: '#/components/parameters/search' },
         { $ref: '#/components/parameters/regex' }]
      responses: { '200': { $ref: '#/components/responses/PermissionList' }, default: { $ref: '#/components/responses/Error' } }
  /api/vhosts/{vhost}/permissions:
    parameters: [{ $ref: '#/components/parameters/vhost' }]
    get:
      operationId: listVhostPermissions
      tags: [permissions]
      summary: List the permissions in a virtual host
      security: [{ basic: [administrator] }]
      parameters:
        [{ $ref: '#/components/parameters/columns' }, { $ref: '#/components/parameters/sort' }, { $ref: '#/components/parameters/reverse' },
         { $ref: '#/components/parameters/page' }, { $ref: '#/components/parameters/pageSize' }, { $ref: '#/components/parameters/search' },
         { $ref: '#/components/parameters/regex' }]
      responses: { '200': { $ref: '#/components/responses/PermissionList' }, default: { $ref: '#/components/responses/Error' } }
  /api/permissions/{vhost}/{user}:
    parameters: [{ $ref: '#/components/parameters/vhost' }, { $ref: '#/components/parameters/user' }]
    get:
      operationId: getPermissions
      tags: [permissions]
      summary: Get the permissions of a user in a virtual host
      security: [{ basic: [administrator] }]
      parameters: [{ $ref: '#/components/parameters/columns' }]
      responses: { '200': { $ref: '#/components/responses/Permission' }, default: { $ref: '#/components/responses/Error' } }
    put:
      operationId: putPermissions
      tags: [permissions]
      summary: Set the permissions of a user in a virtual host
      security: [{ basic: [administrator] }]
      parameters: [{ $ref: '#/components/parameters/dryRun' }]
      requestBody: { required: true, content: { application/json: { schema: { $ref: '#/components/schemas/PermissionSpec' } } } }
      responses:
        '200': { $ref: '#/components/responses/DryRun' }
        '201': { $ref: '#/components/responses/Created' }
        '204': { $ref: '#/components/responses/Existed' }
        default: { $ref: '#/components/responses/Error' }
    delete:
      operationId: deletePermissions
      tags: [permissions]
      summary: Clear the permissions of a user in a virtual host
      security: [{ basic: [administrator] }]
      parameters: [{ $ref: '#/components/parameters/dryRun' }]
      responses:
        '200': { $ref: '#/components/responses/DryRun' }
        '204': { $ref: '#/components/responses/Done' }
        default: { $ref: '#/components/responses/Error' }
  /api/topic-permissions:
    get:
      operationId: listTopicPermissions
      tags: [permissions]
      summary: List all topic permissions
      security: [{ basic: [administrator] }]
      parameters:
        [{ $ref: '#/components/parameters/columns' }, { $ref: '#/components/parameters/sort' }, { $ref: '#/components/parameters/reverse' },
         { $ref: '#/components/parameters/page' }, { $ref: '#/components/parameters/pageSize' }, { $ref: '#/components/parameters/search' },
         { $ref: '#/components/parameters/regex' }]
      responses: { '200': { $ref: '#/components/responses/TopicPermissionList' }, default: { $ref: '#/components/responses/Error' } }
  /api/users/{user}/topic-permissions:
    parameters: [{ $ref: '#/components/parameters/user' }]
    get:
      operationId: listUserTopicPermissions
      tags: [permissions]
      summary: List the topic permissions of a user
      security: [{ basic: [administrator] }]
      parameters:
        [{ $ref: '#/components/parameters/columns' }, { $ref: '#/components/parameters/sort' }, { $ref: '#/components/parameters/reverse' },
         { $ref: '#/components/parameters/page' }, { $ref: '#/components/parameters/pageSize' }, { $ref: '#/components/parameters/search' },
         { $ref: '#/components/parameters/regex' }]
      responses: { '200': { $ref: '#/components/responses/TopicPermissionList' }, default: { $ref: '#/components/responses/Error' } }
  /api/vhosts/{vhost}/topic-permissions:
    parameters: [{ $ref: '#/components/parameters/vhost' }]
    get:
      operationId: listVhostTopicPermissions
      tags: [permissions]
      summary: List the topic permissions in a virtual host
      security: [{ basic: [administrator] }]
      parameters:
        [{ $ref: '#/components/parameters/columns' }, { $ref: '#/components/parameters/sort' }, { $ref: '#/components/parameters/reverse' },
         { $ref: '#/components/parameters/page' }, { $ref: '#/components/parameters/pageSize' }, { $ref: '#/components/parameters/search' },
         { $ref: '#/components/parameters/regex' }]
      responses: { '200': { $ref: '#/components/responses/TopicPermissionList' }, default: { $ref: '#/components/responses/Error' } }
  /api/topic-permissions/{vhost}/{user}:
    parameters: [{ $ref: '#/components/parameters/vhost' }, { $ref: '#/components/parameters/user' }]
    get:
      operationId: getTopicPermissions
      tags: [permissions]
      summary: Get the topic permissions of a user in a virtual host
      security: [{ basic: [administrator] }]
      parameters: [{ $ref: '#/components/parameters/columns' }]
      responses: { '200': { $ref: '#/components/responses/TopicPermissionArray' }, default: { $ref: '#/components/responses/Error' } }
    put:
      operationId: putTopicPermissions
      tags: [permissions]
      summary: Set the topic permissions of a user for an exchange
      security: [{ basic: [administrator] }]
      requestBody: { required: true, content: { application/json: { schema: { $ref: '#/components/schemas/TopicPermissionSpec' } } } }
      responses:
        '201': { $ref: '#/components/responses/Created' }
        '204': { $ref: '#/components/responses/Existed' }
        default: { $ref: '#/components/responses/Error' }
    delete:
      operationId: deleteTopicPermissions
      tags: [permissions]
      summary: Clear the topic permissions of a user in a virtual host
      security: [{ basic: [administrator] }]
      responses: { '204': { $ref: '#/components/responses/Done' }, default: { $ref: '#/components/responses/Error' } }
  /api/topic-permissions/{vhost}/{user}/{exchange}:
    parameters:
      - { $ref: '#/components/parameters/vhost' }
      - { $ref: '#/components/parameters/user' }
      - { name: exchange, in: path, required: true, schema: { type: string } }
    get:
      operationId: getExchangeTopicPermissions
      tags: [permissions]
      summary: Get the topic permissions of a user for an exchange
      security: [{ basic: [administrator] }]
      parameters: [{ $ref: '#/components/parameters/columns' }]
      responses: { '200': { $ref: '#/components/responses/TopicPermissionArray' }, default: { $ref: '#/components/responses/Error' } }
    delete:
      operationId: deleteExchangeTopicPermissions
      tags: [permissions]
      summary: Clear the topic permissions of a user for an exchange
      security: [{ basic: [administrator] }]
      responses: { '204': { $ref: '#/components/responses/Done' }, default: { $ref: '#/components/responses/Error' } }

  /api/policies:
    get:
      operationId: listPolicies
      tags: [policies]
      summary: List all policies
      security: [{ basic: [management] }]
      parameters:
        [{ $ref: '#/components/parameters/columns' }, { $ref: '#/components/parameters/sort' }, { $ref: '#/components/parameters/reverse' },
         { $ref: '#/components/parameters/page' }, { $ref: '#/components/parameters/pageSize' }, { $ref: '#/components/parameters/search' },
         { $ref: '#/components/parameters/regex' }]
      responses: { '200': { $ref: '#/components/responses/PolicyList' }, default: { $ref: '#/components/responses/Error' } }
  /api/policies/{vhost}:
    parameters: [{ $ref: '#/components/parameters/vhost' }]
    get:
      operationId: listVhostPolicies
      tags: [policies]
      summary: List the policies of a virtual host
      security: [{ basic: [management] }]
      parameters:
        [{ $ref: '#/components/parameters/columns' }, { $ref: '#/components/parameters/sort' }, { $ref: '#/components/parameters/reverse' },
         { $ref: '#/components/parameters/page' }, { $ref: '#/components/parameters/pageSize' }, { $ref: '#/components/parameters/search' },
         { $ref: '#/components/parameters/regex' }]
      responses: { '200': { $ref: '#/components/responses/PolicyList' }, default: { $ref: '#/components/responses/Error' } }
  /api/policies/{vhost}/{name}:
    parameters: [{ $ref: '#/components/parameters/vhost' }, { $ref: '#/components/parameters/name' }]
    get:
      operationId: getPolicy
      tags: [policies]
      summary: Get a policy
      security: [{ basic: [policymaker] }]
      parameters: [{ $ref: '#/components/parameters/columns' }]
      responses: { '200': { $ref: '#/components/responses/Policy' }, default: { $ref: '#/components/responses/Error' } }
    put:
      operationId: putPolicy
      tags: [policies]
      summary: Set a policy
      security: [{ basic: [policymaker] }]
      parameters: [{ $ref: '#/components/parameters/dryRun' }]
      requestBody: { required: true, content: { application/json: { schema: { $ref: '#/components/schemas/PolicySpec' } } } }
      responses:
        '200': { $ref: '#/components/responses/DryRun' }
        '201': { $ref: '#/components/responses/Created' }
        '204': { $ref: '#/components/responses/Existed' }
        default: { $ref: '#/components/responses/Error' }
    delete:
      operationId: deletePolicy
      tags: [policies]
      summary: Delete a policy
      security: [{ basic: [policymaker] }]
      parameters: [{ $ref: '#/components/parameters/dryRun' }]
      responses:
        '200': { $ref: '#/components/responses/DryRun' }
        '204': { $ref: '#/components/responses/Done' }
        default: { $ref: '#/components/responses/Error' }
  /api/operator-policies:
    get:
      operationId: listOperatorPolicies
      tags: [policies]
      summary: List all operator policies
      security: [{ basic: [management] }]
      parameters:
        [{ $ref: '#/components/parameters/columns' }, { $ref: '#/components/parameters/sort' }, { $ref: '#/components/parameters/reverse' },
         { $ref: '#/components/parameters/page' }, { $ref: '#/components/parameters/pageSize' }, { $ref: '#/components/parameters/search' },
         { $ref: '#/components/parameters/regex' }]
      responses: { '200': { $ref: '#/components/responses/PolicyList' }, default: { $ref: '#/components/responses/Error' } }
  /api/operator-policies/{vhost}:
    parameters: [{ $ref: '#/components/parameters/vhost' }]
    get:
      operationId: listVhostOperatorPolicies
      tags: [policies]
      summary: List the operator policies of a virtual host
      security: [{ basic: [management] }]
      parameters:
        [{ $ref: '#/components/parameters/columns' }, { $ref: '#/components/parameters/sort' }, { $ref: '#/components/parameters/reverse' },
         { $ref: '#/components/parameters/page' }, { $ref: '#/components/parameters/pageSize' }, { $ref: '#/components/parameters/search' },
         { $ref: '#/components/parameters/regex' }]
      responses: { '200': { $ref: '#/components/responses/PolicyList' }, default: { $ref: '#/components/responses/Error' } }
  /api/operator-policies/{vhost}/{name}:
    parameters: [{ $ref: '#/components/parameters/vhost' }, { $ref: '#/components/parameters/name' }]
    get:
      operationId: getOperatorPolicy
      tags: [policies]
      summary: Get an operator policy
      security: [{ basic: [administrator] }]
      parameters: [{ $ref: '#/components/parameters/columns' }]
      responses: { '200': { $ref: '#/components/responses/Policy' }, default: { $ref: '#/components/responses/Error' } }
    put:
      operationId: putOperatorPolicy
      tags: [policies]
      summary: Set an operator policy
      security: [{ basic: [administrator] }]
      parameters: [{ $ref: '#/components/parameters/dryRun' }]
      requestBody: { required: true, content: { application/json: { schema: { $ref: '#/components/schemas/PolicySpec' } } } }
      responses:
        '200': { $ref: '#/components/responses/DryRun' }
        '201': { $ref: '#/components/responses/Created' }
        '204': { $ref: '#/components/responses/Existed' }
        default: { $ref: '#/components/responses/Error' }
    delete:
      operationId: deleteOperatorPolicy
      tags: [policies]
      summary: Delete an operator policy
      security: [{ basic: [administrator] }]
      parameters: [{ $ref: '#/components/parameters/dryRun' }]
      responses:
        '200': { $ref: '#/components/responses/DryRun' }
        '204': { $ref: '#/components/responses/Done' }
        default: { $ref: '#/components/responses/Error' }

  /api/parameters:
    get:
      operationId: listParameters
      tags: [parameters]
      summary: List all parameters, except those of the component `policy`
      security: [{ basic: [policymaker] }]
      parameters:
        [{ $ref: '#/components/parameters/columns' }, { $ref: '#/components/parameters/sort' }, { $ref: '#/components/parameters/reverse' },
         { $ref: '#/components/parameters/page' }, { $ref: '#/components/parameters/pageSize' }, { $ref: '#/components/parameters/search' },
         { $ref: '#/components/parameters/regex' }]
      responses: { '200': { $ref: '#/components/responses/ParameterList' }, default: { $ref: '#/components/responses/Error' } }
  /api/parameters/{component}:
    parameters: [{ $ref: '#/components/parameters/component' }]
    get:
      operationId: listComponentParameters
      tags: [parameters]
      summary: List the parameters of a component
      security: [{ basic: [policymaker] }]
      parameters:
        [{ $ref: '#/components/parameters/columns' }, { $ref: '#/components/parameters/sort' }, { $ref: '#/components/parameters/reverse' },
         { $ref: '#/components/parameters/page' }, { $ref: '#/components/parameters/pageSize' }, { $ref: '#/components/parameters/search' },
         { $ref: '#/components/parameters/regex' }]
      responses: { '200': { $ref: '#/components/responses/ParameterList' }, default: { $ref: '#/components/responses/Error' } }
  /api/parameters/{component}/{vhost}:
    parameters: [{ $ref: '#/components/parameters/component' }, { $ref: '#/components/parameters/vhost' }]
    get:
      operationId: listVhostParameters
      tags: [parameters]
      summary: List the parameters of a component in a virtual host
      security: [{ basic: [policymaker] }]
      parameters:
        [{ $ref: '#/components/parameters/columns' }, { $ref: '#/components/parameters/sort' }, { $ref: '#/components/parameters/reverse' },
         { $ref: '#/components/parameters/page' }, { $ref: '#/components/parameters/pageSize' }, { $ref: '#/components/parameters/search' },
         { $ref: '#/components/parameters/regex' }]
      responses: { '200': { $ref: '#/components/responses/ParameterList' }, default: { $ref: '#/components/responses/Error' } }
  /api/parameters/{component}/{vhost}/{name}:
    parameters:
      - { $ref: '#/components/parameters/component' }
      - { $ref: '#/components/parameters/vhost' }
      - { name: name, in: path, required: true, schema: { type: string }, description: Always `limits` for `vhost-limits` }
    get:
      operationId: getParameter
      tags: [parameters]
      summary: Get a parameter
      security: [{ basic: [policymaker] }]
      parameters: [{ $ref: '#/components/parameters/columns' }]
      responses: { '200': { $ref: '#/components/responses/Parameter' }, default: { $ref: '#/components/responses/Error' } }
    put:
      operationId: putParameter
      tags: [parameters]
      summary: Set a parameter
      description: The components `vhost-limits` and `operator_policy` need the `administrator` tag.
      security: [{ basic: [policymaker] }]
      requestBody: { required: true, content: { application/json: { schema: { $ref: '#/components/schemas/ParameterSpec' } } } }
      responses:
        '201': { $ref: '#/components/responses/Created' }
        '204': { $ref: '#/components/responses/Existed' }
        default: { $ref: '#/components/responses/Error' }
    delete:
      operationId: deleteParameter
      tags: [parameters]
      summary: Delete a parameter
      description: The components `vhost-limits` and `operator_policy` need the `administrator` tag.
      security: [{ basic: [policymaker] }]
      responses: { '204': { $ref: '#/components/responses/Done' }, default: { $ref: '#/components/responses/Error' } }
  /api/shovels:
    get:
      operationId: listShovels
      tags: [links]
      summary: List all shovels, with their state
      security: [{ basic: [monitoring] }]
      parameters:
        [{ $ref: '#/components/parameters/columns' }, { $ref: '#/components/parameters/sort' }, { $ref: '#/components/parameters/reverse' },
         { $ref: '#/components/parameters/page' }, { $ref: '#/components/parameters/pageSize' }, { $ref: '#/components/parameters/search' },
         { $ref: '#/components/parameters/regex' }]
      responses: { '200': { $ref: '#/components/responses/ShovelList' }, default: { $ref: '#/components/responses/Error' } }
  /api/shovels/{vhost}:
    parameters: [{ $ref: '#/components/parameters/vhost' }]
    get:
      operationId: listVhostShovels
      tags: [links]
      summary: List the shovels of a virtual host
      security: [{ basic: [monitoring] }]
      parameters:
        [{ $ref: '#/components/parameters/columns' }, { $ref: '#/components/parameters/sort' }, { $ref: '#/components/parameters/reverse' },
         { $ref: '#/components/parameters/page' }, { $ref: '#/components/parameters/pageSize' }, { $ref: '#/components/parameters/search' },
         { $ref: '#/components/parameters/regex' }]
      responses: { '200': { $ref: '#/components/responses/ShovelList' }, default: { $ref: '#/components/responses/Error' } }
  /api/shovels/vhost/{vhost}/{name}:
    parameters: [{ $ref: '#/components/parameters/vhost' }, { $ref: '#/components/parameters/name' }]
    get:
      operationId: getShovel
      tags: [links]
      summary: Get the state of a shovel
      security: [{ basic: [monitoring] }]
      responses: { '200': { $ref: '#/components/responses/Shovel' }, default: { $ref: '#/components/responses/Error' } }
    delete:
      operationId: deleteShovel
      tags: [links]
      summary: Delete a shovel, if it exists
      security: [{ basic: [policymaker] }]
      responses: { '204': { $ref: '#/components/responses/Done' }, default: { $ref: '#/components/responses/Error' } }
  /api/shovels/vhost/{vhost}/{name}/restart:
    parameters: [{ $ref: '#/components/parameters/vhost' }, { $ref: '#/components/parameters/name' }]
    delete:
      operationId: restartShovel
      tags: [links]
      summary: Restart a shovel
      security: [{ basic: [monitoring] }]
      responses: { '204': { $ref: '#/components/responses/Done' }, default: { $ref: '#/components/responses/Error' } }
  /api/federation-links:
    get:
      operationId: listFederationLinks
      tags: [links]
      summary: List all federation links
      security: [{ basic: [monitoring] }]
      parameters:
        [{ $ref: '#/components/parameters/columns' }, { $ref: '#/components/parameters/sort' }, { $ref: '#/components/parameters/reverse' },
         { $ref: '#/components/parameters/page' }, { $ref: '#/components/parameters/pageSize' }, { $ref: '#/components/parameters/search' },
         { $ref: '#/components/parameters/regex' }]
      responses: { '200': { $ref: '#/components/responses/FederationLinkList' }, default: { $ref: '#/components/responses/Error' } }
  /api/federation-links/{vhost}:
    parameters: [{ $ref: '#/components/parameters/vhost' }]
    get:
      operationId: listVhostFederationLinks
      tags: [links]
      summary: List the federation links of a virtual host
      security: [{ basic: [monitoring] }]
      parameters:
        [{ $ref: '#/components/parameters/columns' }, { $ref: '#/components/parameters/sort' }, { $ref: '#/components/parameters/reverse' },
         { $ref: '#/components/parameters/page' }, { $ref: '#/components/parameters/pageSize' }, { $ref: '#/components/parameters/search' },
         { $ref: '#/components/parameters/regex' }]
      responses: { '200': { $ref: '#/components/responses/FederationLinkList' }, default: { $ref: '#/components/responses/Error' } }
  /api/federation-links/state/down:
    get:
      operationId: listFailedFederationLinks
      tags: [links]
      summary: List the federation links that have an error
      security: [{ basic: [monitoring] }]
      parameters:
        [{ $ref: '#/components/parameters/columns' }, { $ref: '#/components/parameters/sort' }, { $ref: '#/components/parameters/reverse' },
         { $ref: '#/components/parameters/page' }, { $ref: '#/components/parameters/pageSize' }, { $ref: '#/components/parameters/search' },
         { $ref: '#/components/parameters/regex' }]
      responses: { '200': { $ref: '#/components/responses/FederationLinkList' }, default: { $ref: '#/components/responses/Error' } }
  /api/federation-links/{vhost}/state/down:
    parameters: [{ $ref: '#/components/parameters/vhost' }]
    get:
      operationId: listVhostFailedFederationLinks
      tags: [links]
      summary: List the federation links of a virtual host that have an error
      security: [{ basic: [monitoring] }]
      parameters:
        [{ $ref: '#/components/parameters/columns' }, { $ref: '#/components/parameters/sort' }, { $ref: '#/components/parameters/reverse' },
         { $ref: '#/components/parameters/page' }, { $ref: '#/components/parameters/pageSize' }, { $ref: '#/components/parameters/search' },
         { $ref: '#/components/parameters/regex' }]
      responses: { '200': { $ref: '#/components/responses/FederationLinkList' }, default: { $ref: '#/components/responses/Error' } }
  /api/federation-links/vhost/{vhost}/{id}/{node}/restart:
    parameters:
      - { $ref: '#/components/parameters/vhost' }
      - { name: id, in: path, required: true, schema: { type: string } }
      - { $ref: '#/components/parameters/node' }
    delete:
      operationId: restartFederationLink
      tags: [links]
      summary: Restart a federation link
      security: [{ basic: [monitoring] }]
      responses: { '204': { $ref: '#/components/responses/Done' }, default: { $ref: '#/components/responses/Error' } }
  /api/migration:
    get:
      operationId: getMigration
      tags: [links]
      summary: Get the progress of the migration, or 404 if none is under way
      security: [{ basic: [administrator] }]
      responses: { '200': { $ref: '#/components/responses/Migration' }, default: { $ref: '#/components/responses/Error' } }
  /api/migration/check:
    post:
      operationId: checkMigration
      tags: [links]
      summary: Report what would not carry over from another broker. Nothing changes
      security: [{ basic: [administrator] }]
      requestBody: { required: true, content: { application/json: { schema: { $ref: '#/components/schemas/MigrationSpec' } } } }
      responses: { '200': { $ref: '#/components/responses/MigrationCheck' }, default: { $ref: '#/components/responses/Error' } }
  /api/migration/start:
    post:
      operationId: startMigration
      tags: [links]
      summary: Copy the definitions of another broker, and link its queues with those here
      security: [{ basic: [administrator] }]
      requestBody: { required: true, content: { application/json: { schema: { $ref: '#/components/schemas/MigrationSpec' } } } }
      responses: { '200': { $ref: '#/components/responses/MigrationCheck' }, default: { $ref: '#/components/responses/Error' } }
  /api/migration/finish:
    post:
      operationId: finishMigration
      tags: [links]
      summary: Move every backlog here and remove the links, or refuse while the old broker has clients
      security: [{ basic: [administrator] }]
      responses: { '200': { $ref: '#/components/responses/MigrationEnd' }, default: { $ref: '#/components/responses/Error' } }
  /api/migration/cancel:
    post:
      operationId: cancelMigration
      tags: [links]
      summary: Move every backlog back and remove the links, or refuse while this broker has clients
      security: [{ basic: [administrator] }]
      requestBody: { required: true, content: { application/json: { schema: { $ref: '#/components/schemas/CancelSpec' } } } }
      responses: { '200': { $ref: '#/components/responses/MigrationEnd' }, default: { $ref: '#/components/responses/Error' } }
  /api/global-parameters:
    get:
      operationId: listGlobalParameters
      tags: [parameters]
      summary: List global parameters
      security: [{ basic: [policymaker] }]
      parameters:
        [{ $ref: '#/components/parameters/columns' }, { $ref: '#/components/parameters/sort' }, { $ref: '#/components/parameters/reverse' },
         { $ref: '#/components/parameters/page' }, { $ref: '#/components/parameters/pageSize' }, { $ref: '#/components/parameters/search' },
         { $ref: '#/components/parameters/regex' }]
      responses: { '200': { $ref: '#/components/responses/GlobalParameterList' }, default: { $ref: '#/components/responses/Error' } }
  /api/global-parameters/{name}:
    parameters: [{ $ref: '#/components/parameters/name' }]
    get:
      operationId: getGlobalParameter
      tags: [parameters]
      summary: Get a global parameter
      security: [{ basic: [policymaker] }]
      parameters: [{ $ref: '#/components/parameters/columns' }]
      responses: { '200': { $ref: '#/components/responses/GlobalParameter' }, default: { $ref: '#/components/responses/Error' } }
    put:
      operationId: putGlobalParameter
      tags: [parameters]
      summary: Set a global parameter
      security: [{ basic: [policymaker] }]
      requestBody: { required: true, content: { application/json: { schema: { $ref: '#/components/schemas/ParameterSpec' } } } }
      responses:
        '201': { $ref: '#/components/responses/Created' }
        '204': { $ref: '#/components/responses/Existed' }
        default: { $ref: '#/components/responses/Error' }
    delete:
      operationId: deleteGlobalParameter
      tags: [parameters]
      summary: Delete a global parameter
      security: [{ basic: [policymaker] }]
      responses: { '204': { $ref: '#/components/responses/Done' }, default: { $ref: '#/components/responses/Error' } }
  /api/cluster-name:
    get:
      operationId: getClusterName
      tags: [parameters]
      summary: Get the cluster's name
      security: [{ basic: [management] }]
      responses: { '200': { $ref: '#/components/responses/ClusterName' }, default: { $ref: '#/components/responses/Error' } }
    put:
      operationId: setClusterName
      tags: [parameters]
      summary: Set the cluster's name
      security: [{ basic: [administrator] }]
      requestBody: { required: true, content: { application/json: { schema: { $ref: '#/components/schemas/ClusterName' } } } }
      responses: { '204': { $ref: '#/components/responses/Done' }, default: { $ref: '#/components/responses/Error' } }

  /api/definitions:
    get:
      operationId: exportDefinitions
      tags: [definitions]
      summary: Export all definitions
      security: [{ basic: [administrator] }]
      parameters: [{ $ref: '#/components/parameters/download' }]
      responses: { '200': { $ref: '#/components/responses/Definitions' }, default: { $ref: '#/components/responses/Error' } }
    post:
      operationId: importDefinitions
      tags: [definitions]
      summary: Import or check all definitions
      security: [{ basic: [administrator] }]
      parameters:
        - { $ref: '#/components/parameters/check' }
        - { $ref: '#/components/parameters/notes' }
        - { $ref: '#/components/parameters/dryRun' }
      requestBody: { $ref: '#/components/requestBodies/Definitions' }
      responses:
        '200': { $ref: '#/components/responses/ImportReport' }
        '204': { $ref: '#/components/responses/Done' }
        default: { $ref: '#/components/responses/Error' }
  /api/definitions/{vhost}:
    parameters: [{ $ref: '#/components/parameters/vhost' }]
    get:
      operationId: exportVhostDefinitions
      tags: [definitions]
      summary: Export the definitions of a virtual host
      security: [{ basic: [administrator] }]
      parameters: [{ $ref: '#/components/parameters/download' }]
      responses: { '200': { $ref: '#/components/responses/Definitions' }, default: { $ref: '#/components/responses/Error' } }
    post:
      operationId: importVhostDefinitions
      tags: [definitions]
      summary: Import or check the definitions of a virtual host
      security: [{ basic: [administrator] }]
      parameters:
        - { $ref: '#/components/parameters/check' }
        - { $ref: '#/components/parameters/notes' }
        - { $ref: '#/components/parameters/dryRun' }
      requestBody: { $ref: '#/components/requestBodies/Definitions' }
      responses:
        '200': { $ref: '#/components/responses/ImportReport' }
        '204': { $ref: '#/components/responses/Done' }
        default: { $ref: '#/components/responses/Error' }
  /api/all-configuration:
    get:
      operationId: exportAllConfiguration
      tags: [definitions]
      summary: Export all definitions, exactly as `/api/definitions` does
      security: [{ basic: [administrator] }]
      parameters: [{ $ref: '#/components/parameters/download' }]
      responses: { '200': { $ref: '#/components/responses/Definitions' }, default: { $ref: '#/components/responses/Error' } }
    post:
      operationId: importAllConfiguration
      tags: [definitions]
      summary: Import or check all definitions, exactly as `/api/definitions` does
      security: [{ basic: [administrator] }]
      parameters:
        - { $ref: '#/components/parameters/check' }
        - { $ref: '#/components/parameters/notes' }
        - { $ref: '#/components/parameters/dryRun' }
      requestBody: { $ref: '#/components/requestBodies/Definitions' }
      responses:
        '200': { $ref: '#/components/responses/ImportReport' }
        '204': { $ref: '#/components/responses/Done' }
        default: { $ref: '#/components/responses/Error' }

  /api/version:
    get:
      operationId: getVersion
      tags: [overview]
      summary: Get the RabbitMQ version that Leveret is compatible with
      security: []
      responses: { '200': { description: The version, content: { application/json: { schema: { type: string } } } } }
  /api/overview:
    get:
      operationId: getOverview
      tags: [overview]
      summary: Get versions, totals and rates
      security: [{ basic: [management] }]
      parameters:
        [{ $ref: '#/components/parameters/columns' }, { $ref: '#/components/parameters/lengthsAge' },
         { $ref: '#/components/parameters/lengthsIncr' }, { $ref: '#/components/parameters/msgAge' },
         { $ref: '#/components/parameters/msgIncr' }, { $ref: '#/components/parameters/dataAge' },
         { $ref: '#/components/parameters/dataIncr' }]
      responses: { '200': { $ref: '#/components/responses/Overview' }, default: { $ref: '#/components/responses/Error' } }
  /api/nodes:
    get:
      operationId: listNodes
      tags: [overview]
      summary: List nodes
      security: [{ basic: [monitoring] }]
      parameters:
        [{ $ref: '#/components/parameters/columns' }, { $ref: '#/components/parameters/sort' }, { $ref: '#/components/parameters/reverse' },
         { $ref: '#/components/parameters/page' }, { $ref: '#/components/parameters/pageSize' }, { $ref: '#/components/parameters/search' },
         { $ref: '#/components/parameters/regex' }, { $ref: '#/components/parameters/dataAge' },
         { $ref: '#/components/parameters/dataIncr' }]
      responses: { '200': { $ref: '#/components/responses/NodeList' }, default: { $ref: '#/components/responses/Error' } }
  /api/nodes/{node}:
    parameters: [{ $ref: '#/components/parameters/node' }]
    get:
      operationId: getNode
      tags: [overview]
      summary: Get a node
      security: [{ basic: [monitoring] }]
      parameters:
        [{ $ref: '#/components/parameters/columns' }, { $ref: '#/components/parameters/dataAge' },
         { $ref: '#/components/parameters/dataIncr' }]
      responses: { '200': { $ref: '#/components/responses/Node' }, default: { $ref: '#/components/responses/Error' } }
  /api/nodes/{node}/memory:
    parameters: [{ $ref: '#/components/parameters/node' }]
    get:
      operationId: getNodeMemory
      tags: [overview]
      summary: Break down a node's memory in bytes
      security: [{ basic: [monitoring] }]
      parameters: [{ $ref: '#/components/parameters/columns' }]
      responses: { '200': { $ref: '#/components/responses/NodeMemory' }, default: { $ref: '#/components/responses/Error' } }
  /api/nodes/{node}/memory/relative:
    parameters: [{ $ref: '#/components/parameters/node' }]
    get:
      operationId: getNodeMemoryRelative
      tags: [overview]
      summary: Break down a node's memory in percent
      security: [{ basic: [monitoring] }]
      parameters: [{ $ref: '#/components/parameters/columns' }]
      responses: { '200': { $ref: '#/components/responses/NodeMemoryRelative' }, default: { $ref: '#/components/responses/Error' } }
  /api/feature-flags:
    get:
      operationId: listFeatureFlags
      tags: [overview]
      summary: List feature flags, which are all enabled
      security: [{ basic: [management] }]
      parameters:
        [{ $ref: '#/components/parameters/columns' }, { $ref: '#/components/parameters/sort' }, { $ref: '#/components/parameters/reverse' },
         { $ref: '#/components/parameters/page' }, { $ref: '#/components/parameters/pageSize' }, { $ref: '#/components/parameters/search' },
         { $ref: '#/components/parameters/regex' }]
      responses: { '200': { $ref: '#/components/responses/FeatureFlagList' }, default: { $ref: '#/components/responses/Error' } }
  /api/feature-flags/{name}/enable:
    parameters: [{ $ref: '#/components/parameters/name' }]
    put:
      operationId: enableFeatureFlag
      tags: [overview]
      summary: Accept a request to enable a known feature flag, which has no effect
      security: [{ basic: [administrator] }]
      responses: { '204': { $ref: '#/components/responses/Done' }, default: { $ref: '#/components/responses/Error' } }
  /api/deprecated-features:
    get:
      operationId: listDeprecatedFeatures
      tags: [overview]
      summary: List deprecated features, of which there are none
      security: [{ basic: [management] }]
      responses: { '200': { $ref: '#/components/responses/Empty' }, default: { $ref: '#/components/responses/Error' } }
  /api/deprecated-features/used:
    get:
      operationId: listUsedDeprecatedFeatures
      tags: [overview]
      summary: List the deprecated features in use, of which there are none
      security: [{ basic: [management] }]
      responses: { '200': { $ref: '#/components/responses/Empty' }, default: { $ref: '#/components/responses/Error' } }
  /api/extensions:
    get:
      operationId: listExtensions
      tags: [overview]
      summary: List extensions of the web interface, of which there are none
      security: [{ basic: [management] }]
      responses: { '200': { $ref: '#/components/responses/Empty' }, default: { $ref: '#/components/responses/Error' } }

  /api/node/status:
    get:
      operationId: getNodeStatus
      tags: [node]
      summary: Get the status of this node
      security: [{ basic: [monitoring] }]
      responses: { '200': { $ref: '#/components/responses/NodeStatus' }, default: { $ref: '#/components/responses/Error' } }
  /api/node/backup:
    get:
      operationId: downloadBackup
      tags: [node]
      summary: Download a backup
      security: [{ basic: [administrator] }]
      responses:
        '200':
          description: The backup
          headers: { X-Estimated-Length: { schema: { type: integer, format: int64 }, description: Its approximate size in bytes } }
          content: { application/octet-stream: { schema: { type: string, format: binary } } }
        default: { $ref: '#/components/responses/Error' }
  /api/node/stop_app:
    post:
      operationId: stopApp
      tags: [node]
      summary: Stop the broker, and keep the process running
      security: [{ basic: [administrator] }]
      responses: { '204': { $ref: '#/components/responses/Done' }, default: { $ref: '#/components/responses/Error' } }
  /api/node/start_app:
    post:
      operationId: startApp
      tags: [node]
      summary: Start a stopped broker
      security: [{ basic: [administrator] }]
      responses: { '204': { $ref: '#/components/responses/Done' }, default: { $ref: '#/components/responses/Error' } }
  /api/node/drain:
    post:
      operationId: drainNode
      tags: [node]
      summary: Take this node out of service, and wait until its clients have gone
      security: [{ basic: [administrator] }]
      responses: { '204': { $ref: '#/components/responses/Done' }, default: { $ref: '#/components/responses/Error' } }
  /api/node/revive:
    post:
      operationId: reviveNode
      tags: [node]
      summary: Put a drained node back into service
      security: [{ basic: [administrator] }]
      responses: { '204': { $ref: '#/components/responses/Done' }, default: { $ref: '#/components/responses/Error' } }
  /api/node/reset:
    post:
      operationId: resetNode
      tags: [node]
      summary: Erase everything that a stopped broker has stored
      security: [{ basic: [administrator] }]
      responses: { '204': { $ref: '#/components/responses/Done' }, default: { $ref: '#/components/responses/Error' } }
  /api/node/stop:
    post:
      operationId: stopNode
      tags: [node]
      summary: End the process
      security: [{ basic: [administrator] }]
      responses: { '204': { $ref: '#/components/responses/Done' }, default: { $ref: '#/components/responses/Error' } }
  /api/node/memory-high-watermark:
    put:
      operationId: setMemoryHighWatermark
      tags: [node]
      summary: Set the memory limit until the broker restarts
      security: [{ basic: [administrator] }]
      requestBody: { required: true, content: { application/json: { schema: { $ref: '#/components/schemas/Size' } } } }
      responses: { '204': { $ref: '#/components/responses/Done' }, default: { $ref: '#/components/responses/Error' } }
  /api/node/disk-free-limit:
    put:
      operationId: setDiskFreeLimit
      tags: [node]
      summary: Set the limit on free disk space until the broker restarts
      security: [{ basic: [administrator] }]
      requestBody: { required: true, content: { application/json: { schema: { $ref: '#/components/schemas/Size' } } } }
      responses: { '204': { $ref: '#/components/responses/Done' }, default: { $ref: '#/components/responses/Error' } }
  /api/node/settings/{name}:
    parameters:
      - { name: name, in: path, required: true, schema: { type: string, enum: [channel_max, consumer_timeout, heartbeat, loopback_users] } }
    put:
      operationId: changeSetting
      tags: [node]
      summary: Change a setting for new connections and consumers until the broker restarts
      security: [{ basic: [administrator] }]
      requestBody: { required: true, content: { application/json: { schema: { $ref: '#/components/schemas/Setting' } } } }
      responses: { '204': { $ref: '#/components/responses/Done' }, default: { $ref: '#/components/responses/Error' } }
  /api/node/log-level:
    put:
      operationId: setLogLevel
      tags: [node]
      summary: Set the log level
      security: [{ basic: [administrator] }]
      requestBody: { required: true, content: { application/json: { schema: { $ref: '#/components/schemas/LogLevel' } } } }
      responses: { '204': { $ref: '#/components/responses/Done' }, default: { $ref: '#/components/responses/Error' } }
  /api/node/alarms/{resource}:
    parameters: [{ name: resource, in: path, required: true, schema: { type: string, enum: [memory, disk] } }]
    put:
      operationId: raiseAlarm
      tags: [node]
      summary: Raise an alarm by hand
      security: [{ basic: [administrator] }]
      responses: { '204': { $ref: '#/components/responses/Done' }, default: { $ref: '#/components/responses/Error' } }
    delete:
      operationId: releaseAlarm
      tags: [node]
      summary: Let an alarm follow the real figures again
      security: [{ basic: [administrator] }]
      responses: { '204': { $ref: '#/components/responses/Done' }, default: { $ref: '#/components/responses/Error' } }
  /api/node/cluster:
    get:
      operationId: getCluster
      tags: [node]
      summary: Get the status of the cluster as this node sees it
      security: [{ basic: [monitoring] }]
      responses: { '200': { $ref: '#/components/responses/Cluster' }, default: { $ref: '#/components/responses/Error' } }
    post:
      operationId: changeCluster
      tags: [node]
      summary: Change the cluster's members or its leader
      security: [{ basic: [administrator] }]
      requestBody: { required: true, content: { application/json: { schema: { $ref: '#/components/schemas/ClusterCommand' } } } }
      responses: { '200': { $ref: '#/components/responses/ClusterNotice' }, default: { $ref: '#/components/responses/Error' } }

  /health/live:
    get:
      operationId: probeLiveness
      tags: [health]
      summary: Check that this process answers
      security: []
      responses: { '200': { $ref: '#/components/responses/Probe' } }
  /health/ready:
    get:
      operationId: probeReadiness
      tags: [health]
      summary: Check that this node can serve clients
      security: []
      responses: { '200': { $ref: '#/components/responses/Probe' }, '503': { $ref: '#/components/responses/Probe' } }
  /api/health/checks/reached-target-cluster-size:
    get:
      operationId: probeStartup
      tags: [health]
      summary: The same as /health/ready, for RabbitMQ's operator
      security: []
      responses: { '200': { $ref: '#/components/responses/Probe' }, '503': { $ref: '#/components/responses/Probe' } }
  /api/aliveness-test/{vhost}:
    parameters: [{ $ref: '#/components/parameters/vhost' }]
    get:
      operationId: checkAliveness
      tags: [health]
      summary: Check that the user can use a virtual host, no alarm is raised and the store commits
      security: [{ basic: [management] }]
      responses:
        '200': { $ref: '#/components/responses/Healthy' }
        '503': { $ref: '#/components/responses/Unhealthy' }
        default: { $ref: '#/components/responses/Error' }
  /api/health/checks/alarms:
    get:
      operationId: checkAlarms
      tags: [health]
      summary: Check that no node has an alarm
      security: [{ basic: [management] }]
      responses:
        '200': { $ref: '#/components/responses/Healthy' }
        '503': { $ref: '#/components/responses/Unhealthy' }
        default: { $ref: '#/components/responses/Error' }
  /api/health/checks/local-alarms:
    get:
      operationId: checkLocalAlarms
      tags: [health]
      summary: Check that this node has no alarm
      security: [{ basic: [management] }]
      responses:
        '200': { $ref: '#/components/responses/Healthy' }
        '503': { $ref: '#/components/responses/Unhealthy' }
        default: { $ref: '#/components/responses/Error' }
  /api/health/checks/cluster:
    get:
      operationId: checkCluster
      tags: [health]
      summary: Check that every node runs and votes
      security: [{ basic: [management] }]
      responses:
        '200': { $ref: '#/components/responses/Healthy' }
        '503': { $ref: '#/components/responses/Unhealthy' }
        default: { $ref: '#/components/responses/Error' }
  /api/health/checks/node-is-quorum-critical:
    get:
      operationId: checkQuorumCritical
      tags: [health]
      summary: Check that the cluster would keep its majority without this node
      security: [{ basic: [management] }]
      responses:
        '200': { $ref: '#/components/responses/Healthy' }
        '503': { $ref: '#/components/responses/Unhealthy' }
        default: { $ref: '#/components/responses/Error' }
  /api/health/checks/is-in-service:
    get:
      operationId: checkInService
      tags: [health]
      summary: Check that the broker runs and, in a cluster, that this node's disk works
      security: [{ basic: [management] }]
      responses:
        '200': { $ref: '#/components/responses/Healthy' }
        '503': { $ref: '#/components/responses/Unhealthy' }
        default: { $ref: '#/components/responses/Error' }
  /api/health/checks/ready-to-serve-clients:
    get:
      operationId: checkReadyToServeClients
      tags: [health]
      summary: Check the same as `is-in-service`
      security: [{ basic: [management] }]
      responses:
        '200': { $ref: '#/components/responses/Healthy' }
        '503': { $ref: '#/components/responses/Unhealthy' }
        default: { $ref: '#/components/responses/Error' }
  /api/health/checks/port-listener/{port}:
    parameters: [{ name: port, in: path, required: true, schema: { type: integer } }]
    get:
      operationId: checkPortListener
      tags: [health]
      summary: Check that this node listens on a port
      security: [{ basic: [management] }]
      responses:
        '200': { $ref: '#/components/responses/Healthy' }
        '503': { $ref: '#/components/responses/Unhealthy' }
        default: { $ref: '#/components/responses/Error' }
  /api/health/checks/protocol-listener/{protocols}:
    parameters: [{ name: protocols, in: path, required: true, schema: { type: string }, description: 'Such as `amqp,http`' }]
    get:
      operationId: checkProtocolListener
      tags: [health]
      summary: Check that this node listens for each of some protocols
      security: [{ basic: [management] }]
      responses:
        '200': { $ref: '#/components/responses/Healthy' }
        '503': { $ref: '#/components/responses/Unhealthy' }
        default: { $ref: '#/components/responses/Error' }
  /api/health/checks/certificate-expiration/{within}/{unit}:
    parameters:
      - { name: within, in: path, required: true, schema: { type: integer } }
      - { name: unit, in: path, required: true, schema: { type: string, enum: [days, weeks, months, years] } }
    get:
      operationId: checkCertificateExpiration
      tags: [health]
      summary: Check that the TLS certificate does not expire within a period
      security: [{ basic: [management] }]
      responses:
        '200': { $ref: '#/components/responses/Healthy' }
        '503': { $ref: '#/components/responses/Unhealthy' }
        default: { $ref: '#/components/responses/Error' }
  /api/healthchecks/node:
    get:
      operationId: checkNode
      tags: [health]
      summary: Check that the broker runs
      security: [{ basic: [management] }]
      responses:
        '200': { $ref: '#/components/responses/Healthy' }
        '503': { $ref: '#/components/responses/Unhealthy' }
        default: { $ref: '#/components/responses/Error' }
  /api/healthchecks/node/{node}:
    parameters: [{ $ref: '#/components/parameters/node' }]
    get:
      operationId: checkNamedNode
      tags: [health]
      summary: Check that the broker runs
      security: [{ basic: [management] }]
      responses:
        '200': { $ref: '#/components/responses/Healthy' }
        '503': { $ref: '#/components/responses/Unhealthy' }
        default: { $ref: '#/components/responses/Error' }
  /api/health/checks/virtual-hosts:
    get:
      operationId: checkVirtualHosts
      tags: [health]
      summary: Check that the broker runs
      security: [{ basic: [management] }]
      responses:
        '200': { $ref: '#/components/responses/Healthy' }
        '503': { $ref: '#/components/responses/Unhealthy' }
        default: { $ref: '#/components/responses/Error' }
  /api/health/checks/below-node-connection-limit:
    get:
      operationId: checkConnectionLimit
      tags: [health]
      summary: Check that the broker runs
      security: [{ basic: [management] }]
      responses:
        '200': { $ref: '#/components/responses/Healthy' }
        '503': { $ref: '#/components/responses/Unhealthy' }
        default: { $ref: '#/components/responses/Error' }
  /api/health/checks/metadata-store/initialized:
    get:
      operationId: checkMetadataStore
      tags: [health]
      summary: Check that the broker runs
      security: [{ basic: [management] }]
      responses:
        '200': { $ref: '#/components/responses/Healthy' }
        '503': { $ref: '#/components/responses/Unhealthy' }
        default: { $ref: '#/components/responses/Error' }
  /api/health/checks/metadata-store/initialized/with-data:
    get:
      operationId: checkMetadataStoreWithData
      tags: [health]
      summary: Check that the broker runs
      security: [{ basic: [management] }]
      responses:
        '200': { $ref: '#/components/responses/Healthy' }
        '503': { $ref: '#/components/responses/Unhealthy' }
        default: { $ref: '#/components/responses/Error' }
  /api/health/checks/quorum-queues-without-elected-leaders/all-vhosts:
    get:
      operationId: checkQueueLeaders
      tags: [health]
      summary: Check that the broker runs
      security: [{ basic: [management] }]
      responses:
        '200': { $ref: '#/components/responses/Healthy' }
        '503': { $ref: '#/components/responses/Unhealthy' }
        default: { $ref: '#/components/responses/Error' }
  /api/health/checks/quorum-queues-without-elected-leaders/all-vhosts/pattern/{pattern}:
    parameters: [{ $ref: '#/components/parameters/pattern' }]
    get:
      operationId: checkQueueLeadersByPattern
      tags: [health]
      summary: Check that the broker runs
      security: [{ basic: [management] }]
      responses:
        '200': { $ref: '#/components/responses/Healthy' }
        '503': { $ref: '#/components/responses/Unhealthy' }
        default: { $ref: '#/components/responses/Error' }
  /api/health/checks/quorum-queues-without-elected-leaders/vhost/{vhost}:
    parameters: [{ $ref: '#/components/parameters/vhost' }]
    get:
      operationId: checkVhostQueueLeaders
      tags: [health]
      summary: Check that the broker runs
      security: [{ basic: [management] }]
      responses:
        '200': { $ref: '#/components/responses/Healthy' }
        '503': { $ref: '#/components/responses/Unhealthy' }
        default: { $ref: '#/components/responses/Error' }
  /api/health/checks/quorum-queues-without-elected-leaders/vhost/{vhost}/pattern/{pattern}:
    parameters: [{ $ref: '#/components/parameters/vhost' }, { $ref: '#/components/parameters/pattern' }]
    get:
      operationId: checkVhostQueueLeadersByPattern
      tags: [health]
      summary: Check that the broker runs
      security: [{ basic: [management] }]
      responses:
        '200': { $ref: '#/components/responses/Healthy' }
        '503': { $ref: '#/components/responses/Unhealthy' }
        default: { $ref: '#/components/responses/Error' }

  /metrics:
    get:
      operationId: getMetrics
      tags: [metrics]
      summary: Get the totals
      security: []
      responses: { '200': { $ref: '#/components/responses/Metrics' }, default: { $ref: '#/components/responses/Error' } }
  /metrics/per-object:
    get:
      operationId: getPerObjectMetrics
      tags: [metrics]
      summary: Get the metrics with figures for each queue
      security: [{ basic: [monitoring] }]
      responses: { '200': { $ref: '#/components/responses/Metrics' }, default: { $ref: '#/components/responses/Error' } }
  /metrics/detailed:
    get:
      operationId: getDetailedMetrics
      tags: [metrics]
      summary: Get the figures of each queue, under the prefix `rabbitmq_detailed_`
      security: [{ basic: [monitoring] }]
      parameters: [{ $ref: '#/components/parameters/vhosts' }, { $ref: '#/components/parameters/families' }]
      responses: { '200': { $ref: '#/components/responses/Metrics' }, default: { $ref: '#/components/responses/Error' } }

components:
  securitySchemes:
    basic: { type: http, scheme: basic }

  parameters:
    vhost: { name: vhost, in: path, required: true, schema: { type: string }, description: '`/` is written `%2F`' }
    queue: { name: queue, in: path, required: true, schema: { type: string } }
    exchange: { name: exchange, in: path, required: true, schema: { type: string }, description: The default exchange is `amq.default` }
    user: { name: user, in: path, required: true, schema: { type: string } }
    name: { name: name, in: path, required: true, schema: { type: string } }
    node: { name: node, in: path, required: true, schema: { type: string } }
    connection: { name: connection, in: path, required: true, schema: { type: string }, description: The `name` of a connection }
    source: { name: source, in: path, required: true, schema: { type: string }, description: An exchange }
    kind:
      name: kind
      in: path
      required: true
      schema: { type: string, enum: [q, e] }
      description: Whether the destination is a queue or an exchange
    destination: { name: destination, in: path, required: true, schema: { type: string } }
    component:
      name: component
      in: path
      required: true
      schema: { type: string, enum: [vhost-limits, operator_policy, policy, shovel, federation-upstream, federation-upstream-set] }
    pattern: { name: pattern, in: path, required: true, schema: { type: string }, description: Ignored }
    columns:
      name: columns
      in: query
      schema: { type: string }
      description: The fields to return, such as `name,message_stats.publish`
    sort: { name: sort, in: query, schema: { type: string }, description: 'The fields to sort by, with commas between them' }
    reverse: { name: sort_reverse, in: query, schema: { type: boolean }, description: Sorts in descending order }
    page: { name: page, in: query, schema: { type: integer, minimum: 1 }, description: Returns this page in place of an array }
    pageSize:
      name: page_size
      in: query
      schema: { type: integer, minimum: 1, maximum: 500, default: 100 }
      description: Counts only with `page`
    search:
      name: name
      in: query
      schema: { type: string }
      description: With `page`, keeps the items whose name contains this text, ignoring case
    regex: { name: use_regex, in: query, schema: { type: boolean }, description: Treats `name` as a regular expression }
    lengthsAge:
      name: lengths_age
      in: query
      schema: { type: integer, minimum: 0 }
      description: How many seconds of the history of queue lengths to add. It needs `lengths_incr`
    lengthsIncr:
      name: lengths_incr
      in: query
      schema: { type: integer, minimum: 0 }
      description: The seconds between samples. A history has at most 2,000 of them
    msgAge:
      name: msg_rates_age
      in: query
      schema: { type: integer, minimum: 0 }
      description: How many seconds of the history of message rates to add. It needs `msg_rates_incr`
    msgIncr:
      name: msg_rates_incr
      in: query
      schema: { type: integer, minimum: 0 }
      description: The seconds between samples. A history has at most 2,000 of them
    dataAge:
      name: data_rates_age
      in: query
      schema: { type: integer, minimum: 0 }
      description: How many seconds of the history of byte and churn rates to add. It needs `data_rates_incr`
    dataIncr:
      name: data_rates_incr
      in: query
      schema: { type: integer, minimum: 0 }
      description: The seconds between samples. A history has at most 2,000 of them
    offset: { name: offset, in: query, schema: { type: integer, minimum: 0, default: 0 }, description: How many messages to skip }
    count:
      name: count
      in: query
      schema: { type: integer, minimum: 0, default: 100 }
      description: The most messages to return. More than 50,000 counts as 50,000
    encoding: { name: encoding, in: query, schema: { $ref: '#/components/schemas/Encoding' } }
    truncate: { name: truncate, in: query, schema: { type: integer, minimum: 0 }, description: The most bytes to return of each body }
    filter: { name: filter, in: query, schema: { type: string }, description: A selector that the messages must match }
    progress: { name: progress, in: query, schema: { type: boolean }, description: Streams the progress as lines of JSON }
    dryRun: { name: dry_run, in: query, schema: { type: boolean }, description: 'Changes nothing, and answers 200 with the effects' }
    scheduledKey: { name: key, in: query, required: true, schema: { type: string }, description: The `key` of a scheduled message }
    ifUnused:
      name: if-unused
      in: query
      schema: { type: boolean }
      description: Refuses if the queue has consumers, or the exchange is the source of a binding
    ifEmpty: { name: if-empty, in: query, schema: { type: boolean }, description: Refuses if the queue has messages }
    report: { name: report, in: query, schema: { type: boolean }, description: Answers 200 with what became of the messages }
    download: { name: download, in: query, schema: { type: string }, description: A file name for the header `Content-Disposition` }
    check: { name: check, in: query, schema: { type: boolean }, description: 'Changes nothing, and answers 200 with the faults and notes' }
    notes: { name: notes, in: query, schema: { type: boolean }, description: Answers a successful import with 200 and its notes }
    vhosts:
      name: vhost
      in: query
      schema: { type: array, items: { type: string } }
      description: Only the queues of these virtual hosts
    families: { name: family, in: query, schema: { type: array, items: { type: string } }, description: Accepted and ignored }
    reason: { name: X-Reason, in: header, schema: { type: string }, description: The reason that the client is given }

  requestBodies:
    Definitions:
      required: true
      description: At most 64 MiB
      content:
        application/json: { schema: { $ref: '#/components/schemas/Definitions' } }
        multipart/form-data:
          schema:
            type: object
            required: [file]
            properties: { file: { type: string, format: binary, contentMediaType: application/json } }

  responses:
    Created: { description: The object was created }
    Done: { description: The request succeeded }
    Existed: { description: 'The object already existed, and is now as the request says' }
    Error:
      description: |
        | Status | Meaning |
        |---|---|
        | 400 | The request is invalid, or a declaration differs from the existing object |
        | 401 | The login is wrong, or the user lacks a tag or a permission |
        | 403 | A browser sent the change from a page on another site |
        | 404 | The object does not exist |
        | 408 | The request body took too long to arrive |
        | 409 | Altering a queue would drop messages. The field `count` says how many |
        | 412 | The virtual host is protected from deletion |
        | 413 | The request body is too large |
        | 500 | The node has a fault |
        | 503 | The broker is stopped, the cluster has no leader, or an alarm blocks the publish |
      content: { application/json: { schema: { $ref: '#/components/schemas/Error' } } }
    Healthy: { description: The check passed, content: { application/json: { schema: { $ref: '#/components/schemas/Health' } } } }
    Unhealthy:
      description: The check failed, or the broker is not running
      content:
        application/json: { schema: { oneOf: [{ $ref: '#/components/schemas/Health' }, { $ref: '#/components/schemas/Error' }] } }
    Metrics: { description: Prometheus's text format, content: { text/plain: { schema: { type: string } } } }
    Moved:
      description: How many messages were moved
      content:
        application/json: { schema: { anyOf: [{ $ref: '#/components/schemas/Moved' }, { $ref: '#/components/schemas/DryRun' }] } }
        application/x-ndjson: { schema: { $ref: '#/components/schemas/MoveProgress' } }
    DryRun: { description: A dry run, content: { application/json: { schema: { $ref: '#/components/schemas/DryRun' } } } }
    DeadLetters: { description: The groups, content: { application/json: { schema: { $ref: '#/components/schemas/DeadLetters' } } } }
    Cancelled:
      description: With `report=true`, how many messages were cancelled
      content:
        application/json:
          schema: { anyOf: [{ $ref: '#/components/schemas/Cancelled' }, { $ref: '#/components/schemas/DryRun' }] }
    Resolved:
      description: With `report=true`, what became of the message
      content:
        application/json:
          schema: { anyOf: [{ $ref: '#/components/schemas/Resolved' }, { $ref: '#/components/schemas/DryRun' }] }
    Empty:
      description: An empty list
      content: { application/json: { schema: { type: array, items: { $ref: '#/components/schemas/Table' }, maxItems: 0 } } }
    QueueList:
      description: 'The queues: an array, or one page if the query has `page`'
      content:
        application/json:
          schema: { oneOf: [{ type: array, items: { $ref: '#/components/schemas/Queue' } }, { $ref: '#/components/schemas/QueuePage' }] }
    Queue: { description: The queue, content: { application/json: { schema: { $ref: '#/components/schemas/Queue' } } } }
    DeletedQueue:
      description: With `report=true`, how many messages the queue had
      content:
        application/json:
          schema: { anyOf: [{ $ref: '#/components/schemas/DeletedQueue' }, { $ref: '#/components/schemas/DryRun' }] }
    ExchangeList:
      description: 'The exchanges: an array, or one page if the query has `page`'
      content:
        application/json:
          schema:
            oneOf: [{ type: array, items: { $ref: '#/components/schemas/Exchange' } }, { $ref: '#/components/schemas/ExchangePage' }]
    Exchange: { description: The exchange, content: { application/json: { schema: { $ref: '#/components/schemas/Exchange' } } } }
    BindingList:
      description: 'The bindings: an array, or one page if the query has `page`'
      content:
        application/json:
          schema:
            oneOf: [{ type: array, items: { $ref: '#/components/schemas/Binding' } }, { $ref: '#/components/schemas/BindingPage' }]
    Binding: { description: The binding, content: { application/json: { schema: { $ref: '#/components/schemas/Binding' } } } }
    Published:
      description: Whether the message reached a queue
      content: { application/json: { schema: { $ref: '#/components/schemas/Published' } } }
    Explanation: { description: The explanation, content: { application/json: { schema: { $ref: '#/components/schemas/Explanation' } } } }
    MessageArray:
      description: The messages
      content: { application/json: { schema: { type: array, items: { $ref: '#/components/schemas/Message' } } } }
    ScheduledMessageArray:
      description: The scheduled messages
      content: { application/json: { schema: { type: array, items: { $ref: '#/components/schemas/ScheduledMessage' } } } }
    HalfMessageArray:
      description: The half messages
      content: { application/json: { schema: { type: array, items: { $ref: '#/components/schemas/HalfMessage' } } } }
    ConnectionList:
      description: 'The connections: an array, or one page if the query has `page`'
      content:
        application/json:
          schema:
            oneOf: [{ type: array, items: { $ref: '#/components/schemas/Connection' } }, { $ref: '#/components/schemas/ConnectionPage' }]
    Connection: { description: The connection, content: { application/json: { schema: { $ref: '#/components/schemas/Connection' } } } }
    ChannelList:
      description: 'The channels: an array, or one page if the query has `page`'
      content:
        application/json:
          schema:
            oneOf: [{ type: array, items: { $ref: '#/components/schemas/Channel' } }, { $ref: '#/components/schemas/ChannelPage' }]
    Channel: { description: The channel, content: { application/json: { schema: { $ref: '#/components/schemas/Channel' } } } }
    ConsumerList:
      description: 'The consumers: an array, or one page if the query has `page`'
      content:
        application/json:
          schema:
            oneOf: [{ type: array, items: { $ref: '#/components/schemas/Consumer' } }, { $ref: '#/components/schemas/ConsumerPage' }]
    VhostList:
      description: 'The virtual hosts: an array, or one page if the query has `page`'
      content:
        application/json:
          schema: { oneOf: [{ type: array, items: { $ref: '#/components/schemas/Vhost' } }, { $ref: '#/components/schemas/VhostPage' }] }
    Vhost: { description: The virtual host, content: { application/json: { schema: { $ref: '#/components/schemas/Vhost' } } } }
    VhostLimitsList:
      description: 'The virtual host limits: an array, or one page if the query has `page`'
      content:
        application/json:
          schema:
            oneOf: [{ type: array, items: { $ref: '#/components/schemas/VhostLimits' } }, { $ref: '#/components/schemas/VhostLimitsPage' }]
    Caller: { description: The user who asked, content: { application/json: { schema: { $ref: '#/components/schemas/Caller' } } } }
    AuditRecordList:
      description: 'The records: an array, or one page if the query has `page`'
      content:
        application/json:
          schema:
            oneOf: [{ type: array, items: { $ref: '#/components/schemas/AuditRecord' } }, { $ref: '#/components/schemas/AuditRecordPage' }]
    UserList:
      description: 'The users: an array, or one page if the query has `page`'
      content:
        application/json:
          schema: { oneOf: [{ type: array, items: { $ref: '#/components/schemas/User' } }, { $ref: '#/components/schemas/UserPage' }] }
    User: { description: The user, content: { application/json: { schema: { $ref: '#/components/schemas/User' } } } }
    UserLimitsList:
      description: 'The user limits: an array, or one page if the query has `page`'
      content:
        application/json:
          schema:
            oneOf: [{ type: array, items: { $ref: '#/components/schemas/UserLimits' } }, { $ref: '#/components/schemas/UserLimitsPage' }]
    AuthSettings:
      description: The auth settings
      content: { application/json: { schema: { $ref: '#/components/schemas/AuthSettings' } } }
    PasswordHash:
      description: The password hash
      content: { application/json: { schema: { $ref: '#/components/schemas/PasswordHash' } } }
    Authenticated:
      description: Whether the login is right
      content: { application/json: { schema: { $ref: '#/components/schemas/Authenticated' } } }
    PermissionList:
      description: 'The permissions: an array, or one page if the query has `page`'
      content:
        application/json:
          schema:
            oneOf: [{ type: array, items: { $ref: '#/components/schemas/Permission' } }, { $ref: '#/components/schemas/PermissionPage' }]
    Permission: { description: The permission, content: { application/json: { schema: { $ref: '#/components/schemas/Permission' } } } }
    TopicPermissionList:
      description: 'The topic permissions: an array, or one page if the query has `page`'
      content:
        application/json:
          schema:
            oneOf:
              - { type: array, items: { $ref: '#/components/schemas/TopicPermission' } }
              - { $ref: '#/components/schemas/TopicPermissionPage' }
    TopicPermissionArray:
      description: The topic permissions
      content: { application/json: { schema: { type: array, items: { $ref: '#/components/schemas/TopicPermission' } } } }
    PolicyList:
      description: 'The policies: an array, or one page if the query has `page`'
      content:
        application/json:
          schema: { oneOf: [{ type: array, items: { $ref: '#/components/schemas/Policy' } }, { $ref: '#/components/schemas/PolicyPage' }] }
    Policy: { description: The policy, content: { application/json: { schema: { $ref: '#/components/schemas/Policy' } } } }
    ParameterList:
      description: 'The parameters: an array, or one page if the query has `page`'
      content:
        application/json:
          schema:
            oneOf: [{ type: array, items: { $ref: '#/components/schemas/Parameter' } }, { $ref: '#/components/schemas/ParameterPage' }]
    Parameter: { description: The parameter, content: { application/json: { schema: { $ref: '#/components/schemas/Parameter' } } } }
    ShovelList:
      description: 'The shovels: an array, or one page if the query has `page`'
      content:
        application/json:
          schema:
            oneOf:
              - { type: array, items: { $ref: '#/components/schemas/Shovel' } }
              - { $ref: '#/components/schemas/ShovelPage' }
    Shovel:
      description: The shovel
      content: { application/json: { schema: { $ref: '#/components/schemas/Shovel' } } }
    FederationLinkList:
      description: 'The links: an array, or one page if the query has `page`'
      content:
        application/json:
          schema:
            oneOf:
              - { type: array, items: { $ref: '#/components/schemas/FederationLink' } }
              - { $ref: '#/components/schemas/FederationLinkPage' }
    Migration:
      description: The migration
      content: { application/json: { schema: { $ref: '#/components/schemas/Migration' } } }
    MigrationCheck:
      description: What was found
      content: { application/json: { schema: { $ref: '#/components/schemas/MigrationCheck' } } }
    MigrationEnd:
      description: What was moved
      content: { application/json: { schema: { $ref: '#/components/schemas/MigrationEnd' } } }
    GlobalParameterList:
      description: 'The global parameters: an array, or one page if the query has `page`'
      content:
        application/json:
          schema:
            oneOf:
              - { type: array, items: { $ref: '#/components/schemas/GlobalParameter' } }
              - { $ref: '#/components/schemas/GlobalParameterPage' }
    GlobalParameter:
      description: The global parameter
      content: { application/json: { schema: { $ref: '#/components/schemas/GlobalParameter' } } }
    ClusterName: { description: The cluster name, content: { application/json: { schema: { $ref: '#/components/schemas/ClusterName' } } } }
    Definitions: { description: The definitions, content: { application/json: { schema: { $ref: '#/components/schemas/Definitions' } } } }
    ImportReport:
      description: With `check=true` or `notes=true`, the faults and notes
      content:
        application/json:
          schema: { anyOf: [{ $ref: '#/components/schemas/ImportReport' }, { $ref: '#/components/schemas/DryRun' }] }
    Overview: { description: The overview, content: { application/json: { schema: { $ref: '#/components/schemas/Overview' } } } }
    NodeList:
      description: 'The nodes: an array, or one page if the query has `page`'
      content:
        application/json:
          schema: { oneOf: [{ type: array, items: { $ref: '#/components/schemas/Node' } }, { $ref: '#/components/schemas/NodePage' }] }
    Node: { description: The node, content: { application/json: { schema: { $ref: '#/components/schemas/Node' } } } }
    NodeMemory: { description: The node memory, content: { application/json: { schema: { $ref: '#/components/schemas/NodeMemory' } } } }
    NodeMemoryRelative:
      description: The node memory, in percent
      content: { application/json: { schema: { $ref: '#/components/schemas/NodeMemoryRelative' } } }
    FeatureFlagList:
      description: 'The feature flags: an array, or one page if the query has `page`'
      content:
        application/json:
          schema:
            oneOf: [{ type: array, items: { $ref: '#/components/schemas/FeatureFlag' } }, { $ref: '#/components/schemas/FeatureFlagPage' }]
    NodeStatus: { description: The node status, content: { application/json: { schema: { $ref: '#/components/schemas/NodeStatus' } } } }
    Cluster: { description: The cluster, content: { application/json: { schema: { $ref: '#/components/schemas/Cluster' } } } }
    ClusterNotice:
      description: What the operator should know, if anything
      content: { application/json: { schema: { $ref: '#/components/schemas/ClusterNotice' } } }
    Probe: { description: The result of the probe, content: { application/json: { schema: { $ref: '#/components/schemas/Probe' } } } }

  schemas:
    Error:
      type: object
      required: [error, reason]
      properties:
        error: { type: string, description: 'The kind of error, such as `bad_request` or `not_found`' }
        reason: { type: string }
    Table: { description: 'An AMQP field table, or any other JSON object', type: object, additionalProperties: true }
    Time: { type: integer, format: int64, description: Milliseconds since 1970 }
    QueueType: { type: string, enum: [classic, quorum, stream] }
    Tags:
      description: A list, or one string with commas between the tags
      oneOf: [{ type: array, items: { type: string } }, { type: string }]
    Limits:
      description: Limits by name. A negative value means no limit
      type: object
      additionalProperties: { type: integer, format: int64 }
    Page:
      type: object
      required: [page, page_size, page_count, item_count, filtered_count, total_count]
      properties:
        page: { type: integer }
        page_size: { type: integer }
        page_count: { type: integer }
        item_count: { type: integer, description: The items on this page }
        filtered_count: { type: integer, description: The items that match `name` }
        total_count: { type: integer }
    Rate:
      description: '`samples`, `avg` and `avg_rate` are present only if the query asks for a history'
      type: object
      properties:
        rate: { type: number, description: The change per second }
        samples: { type: array, items: { $ref: '#/components/schemas/Sample' }, description: Newest first }
        avg: { type: number }
        avg_rate: { type: number }
    Sample: { type: object, properties: { sample: { type: integer, format: int64 }, timestamp: { $ref: '#/components/schemas/Time' } } }
    Depths:
      type: object
      properties:
        messages: { type: integer, format: int64 }
        messages_details: { $ref: '#/components/schemas/Rate' }
        messages_ready: { type: integer, format: int64 }
        messages_ready_details: { $ref: '#/components/schemas/Rate' }
        messages_unacknowledged: { type: integer, format: int64 }
        messages_unacknowledged_details: { $ref: '#/components/schemas/Rate' }
    QueueStats:
      type: object
      properties:
        publish: { type: integer, format: int64 }
        publish_details: { $ref: '#/components/schemas/Rate' }
        deliver: { type: integer, format: int64 }
        deliver_details: { $ref: '#/components/schemas/Rate' }
        deliver_no_ack: { type: integer, format: int64 }
        deliver_no_ack_details: { $ref: '#/components/schemas/Rate' }
        get: { type: integer, format: int64 }
        get_details: { $ref: '#/components/schemas/Rate' }
        get_no_ack: { type: integer, format: int64 }
        get_no_ack_details: { $ref: '#/components/schemas/Rate' }
        deliver_get: { type: integer, format: int64 }
        deliver_get_details: { $ref: '#/components/schemas/Rate' }
        get_empty: { type: integer, format: int64 }
        get_empty_details: { $ref: '#/components/schemas/Rate' }
        redeliver: { type: integer, format: int64 }
        redeliver_details: { $ref: '#/components/schemas/Rate' }
        ack: { type: integer, format: int64 }
        ack_details: { $ref: '#/components/schemas/Rate' }
    MessageStats:
      allOf:
        - { $ref: '#/components/schemas/QueueStats' }
        - type: object
          properties:
            confirm: { type: integer, format: int64 }
            confirm_details: { $ref: '#/components/schemas/Rate' }
            return_unroutable: { type: integer, format: int64 }
            return_unroutable_details: { $ref: '#/components/schemas/Rate' }
            drop_unroutable: { type: integer, format: int64 }
            drop_unroutable_details: { $ref: '#/components/schemas/Rate' }
    ExchangeStats:
      type: object
      properties:
        publish_in: { type: integer, format: int64 }
        publish_in_details: { $ref: '#/components/schemas/Rate' }
        publish_out: { type: integer, format: int64 }
        publish_out_details: { $ref: '#/components/schemas/Rate' }
    Churn:
      type: object
      properties:
        connection_created: { type: integer, format: int64 }
        connection_created_details: { $ref: '#/components/schemas/Rate' }
        connection_closed: { type: integer, format: int64 }
        connection_closed_details: { $ref: '#/components/schemas/Rate' }
        channel_created: { type: integer, format: int64 }
        channel_created_details: { $ref: '#/components/schemas/Rate' }
        channel_closed: { type: integer, format: int64 }
        channel_closed_details: { $ref: '#/components/schemas/Rate' }
        queue_declared: { type: integer, format: int64 }
        queue_declared_details: { $ref: '#/components/schemas/Rate' }
        queue_created: { type: integer, format: int64 }
        queue_created_details: { $ref: '#/components/schemas/Rate' }
        queue_deleted: { type: integer, format: int64 }
        queue_deleted_details: { $ref: '#/components/schemas/Rate' }
    AppliedPolicies:
      type: object
      properties:
        policy: { type: [string, 'null'] }
        operator_policy: { type: [string, 'null'] }
        effective_policy_definition: { $ref: '#/components/schemas/Table' }
    QueueSpec:
      type: object
      properties:
        durable: { type: boolean, default: false }
        auto_delete: { type: boolean, default: false }
        arguments: { $ref: '#/components/schemas/Table' }
    Queue:
      allOf:
        - { $ref: '#/components/schemas/Depths' }
        - { $ref: '#/components/schemas/AppliedPolicies' }
        - type: object
          properties:
            name: { type: string }
            vhost: { type: string }
            type: { $ref: '#/components/schemas/QueueType' }
            durable: { type: boolean }
            auto_delete: { type: boolean }
            exclusive: { type: boolean }
            owner_pid_details: { $ref: '#/components/schemas/ConnectionRef', description: Only for an exclusive queue }
            arguments: { $ref: '#/components/schemas/Table' }
            node: { type: string }
            state: { type: string, enum: [running, paused] }
            leader: { type: string, description: 'Only for a quorum queue or a stream, like `members` and `online`' }
            members: { type: array, items: { type: string } }
            online: { type: array, items: { type: string } }
            messages_delayed: { type: integer, format: int64 }
            messages_dlx: { type: integer, format: int64, description: Dead letters that wait for a queue to take them }
            messages_ram: { type: integer, format: int64 }
            message_bytes: { type: integer, format: int64 }
            message_bytes_ready: { type: integer, format: int64 }
            message_bytes_unacknowledged: { type: integer, format: int64 }
            memory: { type: integer, format: int64 }
            duplicates_dropped: { type: integer, format: int64 }
            oldest_message_age_seconds: { type: number, description: Of the ready messages; 0 if there is none }
            wait_seconds: { $ref: '#/components/schemas/Waits' }
            head_message_enqueued_at: { type: [integer, 'null'], format: int64, description: Milliseconds since 1970 }
            head_message_timestamp: { type: [integer, 'null'], format: int64, description: The `timestamp` property of the first message }
            delivery_limit: { $ref: '#/components/schemas/DeliveryLimit' }
            consumers: { type: integer }
            consumer_capacity: { type: number }
            consumer_utilisation: { type: number }
            exclusive_consumer_tag: { type: [string, 'null'] }
            single_active_consumer_tag: { type: [string, 'null'] }
            message_stats: { $ref: '#/components/schemas/QueueStats' }
            consumer_details: { type: array, items: { $ref: '#/components/schemas/Consumer' }, description: Not in lists }
    Waits:
      description: The times from enqueueing to first delivery, since the broker started
      type: object
      required: [count, sum]
      properties:
        count: { type: integer, format: int64 }
        sum: { type: number }
        buckets:
          description: Upper bounds, each with how many messages waited no longer. The last has no bound. Not in lists
          type: array
          items: { type: object, properties: { le: { type: [number, 'null'] }, count: { type: integer, format: int64 } } }
    AlterSpec:
      type: object
      required: [arguments]
      additionalProperties: false
      properties:
        arguments: { $ref: '#/components/schemas/Table' }
        force: { type: boolean, default: false, description: Alter the queue even if that drops messages }
    AlteredQueue:
      type: object
      required: [changed, messages_dropped, messages_dead_lettered]
      properties:
        changed: { type: boolean }
        messages_dropped: { type: integer, format: int64 }
        messages_dead_lettered: { type: integer, format: int64, description: How many of those a dead-letter queue has room for }
    DeliveryLimit: { oneOf: [{ type: integer, format: int64 }, { type: string, enum: [unlimited] }] }
    DeletedQueue:
      type: object
      required: [message_count]
      properties: { message_count: { type: integer, format: int64, description: How many messages were ready in it } }
    ExchangeSpec:
      type: object
      properties:
        type: { type: string, default: direct, description: One of the `exchange_types` of the overview }
        durable: { type: boolean, default: false }
        auto_delete: { type: boolean, default: false }
        internal: { type: boolean, default: false }
        arguments: { $ref: '#/components/schemas/Table' }
    Exchange:
      allOf:
        - { $ref: '#/components/schemas/AppliedPolicies' }
        - type: object
          properties:
            name: { type: string, description: Empty for the default exchange }
            vhost: { type: string }
            type: { type: string }
            durable: { type: boolean }
            auto_delete: { type: boolean }
            internal: { type: boolean }
            arguments: { $ref: '#/components/schemas/Table' }
            messages_scheduled: { type: integer, format: int64 }
            messages_delayed: { type: integer, format: int64, description: The same as `messages_scheduled` }
            half_messages: { type: integer, format: int64 }
            duplicates_dropped: { type: integer, format: int64 }
            message_stats: { $ref: '#/components/schemas/ExchangeStats' }
    BindingSpec: { type: object, properties: { routing_key: { type: string }, arguments: { $ref: '#/components/schemas/Table' } } }
    Binding:
      type: object
      properties:
        source: { type: string }
        vhost: { type: string }
        destination: { type: string }
        destination_type: { type: string, enum: [queue, exchange] }
        routing_key: { type: string }
        arguments: { $ref: '#/components/schemas/Table' }
        properties_key: { type: string, description: Names the binding in a path }
    Properties:
      type: object
      properties:
        content_type: { type: string }
        content_encoding: { type: string }
        headers: { $ref: '#/components/schemas/Table' }
        delivery_mode: { type: integer, description: '2 makes the message persistent' }
        priority: { type: integer }
        correlation_id: { type: string }
        reply_to: { type: string }
        expiration: { type: string }
        message_id: { type: string }
        timestamp: { type: integer, format: int64, description: Seconds since 1970 }
        type: { type: string }
        user_id: { type: string }
        app_id: { type: string }
        cluster_id: { type: string }
    RouteSpec:
      type: object
      required: [routing_key]
      properties: { routing_key: { type: string }, properties: { $ref: '#/components/schemas/Properties' } }
    PublishSpec:
      allOf:
        - { $ref: '#/components/schemas/RouteSpec' }
        - type: object
          required: [payload]
          properties: { payload: { type: string }, payload_encoding: { type: string, enum: [string, base64], default: string } }
    ExplainSpec:
      allOf:
        - { $ref: '#/components/schemas/RouteSpec' }
        - { type: object, properties: { payload_bytes: { type: integer, default: 1, description: The size of the body } } }
    Published:
      type: object
      description: A publish without `details` gives only `routed`
      required: [routed]
      properties:
        routed: { type: boolean }
        refused: { type: boolean }
        queues:
          type: array
          items:
            type: object
            required: [name, outcome]
            properties:
              name: { type: string }
              outcome: { type: string, enum: [enqueued, displacing, later, duplicate, over_limit, expired, refused, dead_lettered] }
        exchanges:
          type: array
          items:
            type: object
            required: [name, outcome]
            properties:
              name: { type: string }
              outcome: { type: string, enum: [scheduled, prepared, committed, rolled_back, duplicate, unmatched] }
              delay_ms: { type: integer }
              alternate: { type: string }
        ignored_headers:
          type: array
          items: { type: object, required: [name, reason], properties: { name: { type: string }, reason: { type: string } } }
    Encoding:
      type: string
      enum: [auto, base64]
      default: auto
      description: With `auto`, only a body that is not UTF-8 is given in base64
    GetSpec:
      type: object
      required: [count, ackmode]
      properties:
        count: { type: integer }
        ackmode: { type: string, enum: [ack_requeue_true, ack_requeue_false, reject_requeue_true, reject_requeue_false] }
        encoding: { $ref: '#/components/schemas/Encoding' }
        truncate: { type: integer, description: The most bytes to return of each body }
    Message:
      type: object
      required: [exchange, routing_key, redelivered, message_count, properties, payload, payload_bytes, payload_encoding]
      properties:
        exchange: { type: string }
        routing_key: { type: string }
        redelivered: { type: boolean }
        message_count: { type: integer, format: int64, description: How many messages are behind it }
        properties: { $ref: '#/components/schemas/Properties' }
        payload: { type: string }
        payload_bytes: { type: integer, format: int64, description: The size of the whole body }
        payload_encoding: { type: string, enum: [string, base64] }
        enqueued_at: { $ref: '#/components/schemas/Time', description: Only when the messages of a queue are listed }
    ScheduledMessage:
      allOf:
        - { $ref: '#/components/schemas/Message' }
        - type: object
          required: [deliver_at, key]
          properties: { deliver_at: { $ref: '#/components/schemas/Time' }, key: { type: string } }
        - { type: object, required: [deliver_at], properties: { deliver_at: { $ref: '#/components/schemas/Time' } } }
    UnackedMessage:
      allOf:
        - { $ref: '#/components/schemas/Message' }
        - type: object
          required: [consumer_tag, channel, delivered_at]
          properties:
            consumer_tag: { type: [string, 'null'], description: Null for a get }
            channel: { type: string }
            user: { type: string }
            client_name: { type: [string, 'null'] }
            delivery_tag: { type: [integer, 'null'], format: int64, description: Null once it is settled in an open transaction }
            delivered_at: { $ref: '#/components/schemas/Time' }
    HalfMessage:
      allOf:
        - { $ref: '#/components/schemas/Message' }
        - type: object
          required: [id, checks, parked]
          properties: { id: { type: string }, checks: { type: integer, format: int64 }, parked: { type: boolean } }
    Resolution: { type: object, required: [decision], properties: { decision: { type: string, enum: [commit, rollback] } } }
    RedriveSpec:
      type: object
      properties:
        filter: { type: string, description: 'A selector. Without one, every message matches' }
        group: { type: string, description: The `id` of a group of dead letters }
        count: { type: integer, format: int64, description: The most messages to move }
      additionalProperties: false
    MoveSpec:
      type: object
      required: [to_queue]
      properties:
        to_queue: { type: string }
        filter: { type: string, description: 'A selector. Without one, every message matches' }
        group: { type: string, description: The `id` of a group of dead letters }
        count: { type: integer, format: int64, description: The most messages to move }
      additionalProperties: false
    Moved:
      type: object
      required: [moved]
      properties:
        moved: { type: integer, format: int64 }
        full_queue: { type: string, description: The queue whose length limit stopped the move }
        expiring_queue: { type: string, description: The queue that stopped the move because messages would expire there at once }
        left:
          type: array
          description: The selected messages that a redrive left, if any
          items:
            type: object
            required: [reason, count, text]
            properties:
              reason: { type: string, enum: [never_died, queue_deleted, queue_full, would_expire] }
              queue: { type: string }
              count: { type: integer, format: int64 }
              text: { type: string }
    MoveProgress:
      description: One line of the stream. The last has `done`, with `error` and `reason` if the move failed
      allOf:
        - { $ref: '#/components/schemas/Moved' }
        - { type: object, required: [done], properties: { done: { type: boolean }, error: { type: string }, reason: { type: string } } }
    Cancelled: { type: object, required: [cancelled], properties: { cancelled: { type: integer, format: int64 } } }
    Resolved: { type: object, required: [outcome], properties: { outcome: { type: string, enum: [routed, unroutable, rolled_back] } } }
    DeadLetters:
      type: object
      required: [groups, other_dead_letters, never_died, unread]
      properties:
        groups:
          type: array
          maxItems: 100
          items:
            type: object
            required: [id, count, reason, queue, queue_exists]
            properties:
              id: { type: string }
              count: { type: integer, format: int64 }
              reason: { type: string }
              queue: { type: string }
              queue_exists: { type: boolean }
              reject_reason: { type: [string, 'null'] }
        other_dead_letters: { type: integer, format: int64, description: Those in groups that are not listed }
        never_died: { type: integer, format: int64 }
        unread: { type: integer, format: int64, description: The ready messages past `count` }
    DryRun:
      type: object
      required: [dry_run, operation, messages_lost, messages_at_risk, messages_dead_lettered, messages_moved, estimated, effects, unlisted]
      properties:
        dry_run: { type: boolean, const: true }
        operation: { type: string }
        vhost: { type: [string, 'null'] }
        messages_lost: { type: integer, format: int64 }
        messages_at_risk: { type: integer, format: int64 }
        messages_dead_lettered: { type: integer, format: int64 }
        messages_moved: { type: integer, format: int64 }
        estimated: { type: boolean }
        effects:
          type: array
          items:
            type: object
            required: [kind, count, text]
            properties:
              kind:
                type: string
                enum: [lost, at_risk, dead_lettered, moved, warning, stays, removed, added, changed, reference, unchanged]
              count: { type: integer, format: int64 }
              text: { type: string }
        unlisted: { type: object, additionalProperties: { type: integer }, description: How many more effects of each kind there are }
    Explanation:
      type: object
      required: [queues, steps]
      properties:
        queues: { type: array, items: { type: string } }
        steps: { type: array, items: { $ref: '#/components/schemas/RouteStep' } }
        internal: { type: boolean, description: 'The exchange is internal, so it refuses every publish' }
        outcome: { $ref: '#/components/schemas/Published' }
    RouteStep:
      type: object
      required: [exchange, matched, reason]
      properties:
        exchange: { type: string }
        destination: { type: [string, 'null'] }
        destination_type: { type: [string, 'null'], enum: [queue, exchange, null] }
        routing_key: { type: [string, 'null'] }
        arguments: { oneOf: [{ $ref: '#/components/schemas/Table' }, { type: 'null' }] }
        matched: { type: boolean }
        reason: { type: string }
    ConnectionRef: { type: object, properties: { name: { type: string }, peer_host: { type: string }, peer_port: { type: integer } } }
    Connection:
      allOf:
        - { $ref: '#/components/schemas/ConnectionRef' }
        - type: object
          properties:
            host: { type: string }
            port: { type: integer }
            node: { type: string }
            vhost: { type: string }
            user: { type: string }
            user_provided_name: { type: string }
            container_id: { type: string }
            state: { type: string, enum: [running, blocking, blocked] }
            type: { type: string }
            protocol: { type: string }
            auth_mechanism: { type: string }
            ssl: { type: boolean }
            ssl_protocol: { type: [string, 'null'] }
            ssl_cipher: { type: [string, 'null'] }
            peer_cert_subject: { type: [string, 'null'] }
            peer_cert_issuer: { type: [string, 'null'] }
            peer_cert_validity: { type: [string, 'null'] }
            connected_at: { $ref: '#/components/schemas/Time' }
            channels: { type: integer }
            channel_max: { type: integer }
            frame_max: { type: integer, format: int64 }
            timeout: { type: integer, description: 'The heartbeat, in seconds' }
            client_properties: { $ref: '#/components/schemas/Table' }
            recv_oct: { type: integer, format: int64 }
            recv_oct_details: { $ref: '#/components/schemas/Rate' }
            send_oct: { type: integer, format: int64 }
            send_oct_details: { $ref: '#/components/schemas/Rate' }
    Channel:
      type: object
      properties:
        name: { type: string }
        number: { type: integer }
        node: { type: string }
        vhost: { type: string }
        user: { type: string }
        state: { type: string }
        connection_details: { $ref: '#/components/schemas/ConnectionRef' }
        confirm: { type: boolean }
        transactional: { type: boolean }
        consumer_count: { type: integer }
        prefetch_count: { type: integer }
        global_prefetch_count: { type: integer }
        messages_unacknowledged: { type: integer, format: int64 }
        messages_unconfirmed: { type: integer, format: int64 }
        messages_uncommitted: { type: integer, format: int64 }
        acks_uncommitted: { type: integer, format: int64 }
        message_stats: { $ref: '#/components/schemas/MessageStats' }
        consumer_details: { type: array, items: { $ref: '#/components/schemas/Consumer' }, description: Not in lists }
    ChannelRef:
      type: object
      properties:
        name: { type: string }
        number: { type: integer }
        node: { type: string }
        user: { type: string }
        connection_name: { type: string }
        peer_host: { type: string }
        peer_port: { type: integer }
    QueueRef: { type: object, properties: { name: { type: string }, vhost: { type: string } } }
    Consumer:
      type: object
      properties:
        consumer_tag: { type: string }
        queue: { $ref: '#/components/schemas/QueueRef' }
        channel_details: { $ref: '#/components/schemas/ChannelRef' }
        ack_required: { type: boolean }
        exclusive: { type: boolean }
        prefetch_count: { type: integer }
        messages_unacknowledged: { type: integer, format: int64 }
        active: { type: boolean }
        activity_status: { type: string, enum: [up, single_active, waiting] }
        consumer_timeout: { type: integer, format: int64, description: Milliseconds }
        arguments: { $ref: '#/components/schemas/Table' }
    VhostSpec:
      description: '`description`, `tags` and `default_queue_type` are cleared if they are left out'
      type: object
      properties:
        description: { type: string }
        tags: { $ref: '#/components/schemas/Tags' }
        default_queue_type: { $ref: '#/components/schemas/QueueType' }
        tracing: { type: boolean }
        protected_from_deletion: { type: boolean }
    VhostMetadata:
      type: object
      properties:
        description: { type: string }
        tags: { type: array, items: { type: string } }
        default_queue_type: { $ref: '#/components/schemas/QueueType' }
        protected_from_deletion: { type: boolean }
    Vhost:
      allOf:
        - { $ref: '#/components/schemas/VhostMetadata' }
        - { $ref: '#/components/schemas/Depths' }
        - type: object
          properties:
            name: { type: string }
            metadata: { $ref: '#/components/schemas/VhostMetadata' }
            tracing: { type: boolean }
            cluster_state: { $ref: '#/components/schemas/VhostStates' }
            message_stats: { $ref: '#/components/schemas/MessageStats' }
    VhostStates: { description: The state on each node, type: object, additionalProperties: { type: string, enum: [running, nodedown] } }
    VhostLimits: { type: object, properties: { vhost: { type: string }, value: { $ref: '#/components/schemas/Limits' } } }
    UserLimits: { type: object, properties: { user: { type: string }, value: { $ref: '#/components/schemas/Limits' } } }
    LimitSpec: { type: object, required: [value], properties: { value: { type: integer, format: int64 } } }
    Hashing: { type: string, enum: [rabbit_password_hashing_sha256, rabbit_password_hashing_sha512, rabbit_password_hashing_md5] }
    UserChange:
      type: object
      properties:
        password: { type: string }
        password_hash: { type: string, description: 'Base64. Give this or `password`, not both' }
        hashing_algorithm: { $ref: '#/components/schemas/Hashing' }
        tags: { $ref: '#/components/schemas/Tags' }
        limits: { $ref: '#/components/schemas/Limits' }
    UserSpec:
      description: Without `password` or `password_hash`, the user is left with no password
      allOf: [{ $ref: '#/components/schemas/UserChange' }]
      required: [tags]
    User:
      type: object
      properties:
        name: { type: string }
        password_hash: { type: string }
        hashing_algorithm: { $ref: '#/components/schemas/Hashing' }
        tags: { type: array, items: { type: string } }
        limits: { $ref: '#/components/schemas/Limits' }
    UserNames: { type: object, required: [users], properties: { users: { type: array, items: { type: string } } } }
    Caller:
      type: object
      required: [name, tags, is_internal_user]
      properties: { name: { type: string }, tags: { type: array, items: { type: string } }, is_internal_user: { type: boolean } }
    Login: { type: object, required: [username, password], properties: { username: { type: string }, password: { type: string } } }
    Authenticated: { type: object, required: [authenticated], properties: { authenticated: { type: boolean } } }
    PasswordHash: { type: object, required: [ok], properties: { ok: { type: string, description: 'A salted SHA-256 hash, in base64' } } }
    AuditRecord:
      type: object
      properties:
        number: { type: integer, format: int64, description: Rises with each record since the node started }
        time: { type: string, format: date-time }
        kind: { type: string, enum: [login, refusal, action] }
        user: { type: string }
        address: { type: [string, 'null'] }
        via: { type: string, enum: [amqp, api, console, control_socket] }
        action: { type: string }
        details: { type: object, additionalProperties: { type: string } }
        outcome: { type: string, enum: [ok, refused, failed] }
        reason: { type: string }
    AuthSettings: { type: object, required: [oauth_enabled], properties: { oauth_enabled: { type: boolean } } }
    PermissionSpec:
      description: Each field is a regular expression for names
      type: object
      required: [configure, write, read]
      properties: { configure: { type: string }, write: { type: string }, read: { type: string } }
    Permission:
      type: object
      properties:
        user: { type: string }
        vhost: { type: string }
        configure: { type: string }
        write: { type: string }
        read: { type: string }
    TopicPermissionSpec:
      description: '`write` and `read` are regular expressions for routing keys'
      type: object
      required: [exchange, write, read]
      properties: { exchange: { type: string }, write: { type: string }, read: { type: string } }
    TopicPermission:
      type: object
      properties:
        user: { type: string }
        vhost: { type: string }
        exchange: { type: string }
        write: { type: string }
        read: { type: string }
    ApplyTo: { type: string, enum: [all, exchanges, queues, classic_queues, quorum_queues, streams], default: all }
    PolicySpec:
      type: object
      required: [pattern, definition]
      properties:
        pattern: { type: string, description: 'A regular expression, which is not anchored' }
        definition: { $ref: '#/components/schemas/Table', description: At least one key }
        apply-to: { $ref: '#/components/schemas/ApplyTo' }
        priority: { type: integer, format: int64, default: 0 }
    Policy:
      type: object
      properties:
        vhost: { type: string }
        name: { type: string }
        pattern: { type: string }
        definition: { $ref: '#/components/schemas/Table' }
        apply-to: { $ref: '#/components/schemas/ApplyTo' }
        priority: { type: integer, format: int64 }
    ParameterSpec: { type: object, required: [value], properties: { value: { description: Any JSON value } } }
    Parameter:
      type: object
      properties:
        vhost: { type: string }
        component: { type: string }
        name: { type: string }
        value: { type: [object, array] }
        set_by: { type: string, description: 'For a shovel or an upstream, the user whose permissions its ends on this broker have' }
    Shovel:
      type: object
      properties:
        name: { type: string }
        vhost: { type: string }
        type: { type: string }
        state: { type: string, enum: [starting, running, blocked, terminated] }
        blocked_status: { type: string }
        reason: { type: string, description: Why it is terminated }
        src_uri: { type: string }
        src_protocol: { type: string }
        src_queue: { type: string }
        src_exchange: { type: string }
        src_exchange_key: { type: string }
        dest_uri: { type: string }
        dest_protocol: { type: string }
        dest_queue: { type: string }
        dest_exchange: { type: string }
        dest_exchange_key: { type: string }
        remaining: { type: [integer, string], description: 'The messages until it deletes itself, or `unlimited`' }
        node: { type: string }
        timestamp: { type: string, description: 'When it entered its state, in UTC' }
        forwarded: { type: integer }
        pending: { type: integer, description: Messages that the destination has not confirmed yet }
        backlog: { type: integer, description: Messages that wait at the source }
    FederationLink:
      type: object
      properties:
        id: { type: string }
        vhost: { type: string }
        upstream: { type: string }
        type: { type: string, enum: [exchange, queue] }
        exchange: { type: string }
        upstream_exchange: { type: string }
        queue: { type: string }
        upstream_queue: { type: string }
        consumer_tag: { type: string }
        status: { type: string, enum: [starting, running, error] }
        error: { type: string }
        uri: { type: string }
        node: { type: string }
        timestamp: { type: string, description: 'When it entered its state, in UTC' }
        forwarded: { type: integer }
        pending: { type: integer, description: Messages that the destination has not confirmed yet }
        backlog: { type: integer, description: Messages that wait at the source }
    MigrationSpec:
      type: object
      required: [url]
      properties:
        url: { type: string, description: 'The HTTP API of the old broker, with its login' }
        amqp_url: { type: string, description: 'Its AMQP port, if that is not where the broker says' }
        ca_file: { type: string, description: 'A file on this node, with the authorities to trust' }
    CancelSpec: { type: object, properties: { force: { type: boolean, description: Leaves every message where it is } } }
    MigrationCheck:
      type: object
      properties:
        url: { type: string }
        amqp_url: { type: [string, 'null'] }
        version: { type: string }
        faults: { type: array, items: { type: string }, description: Any one of these keeps the migration from starting }
        notes: { type: array, items: { type: string }, description: 'What will not carry over, or will behave otherwise' }
        queues: { type: integer }
        messages: { type: integer }
        message_bytes: { type: integer }
        clients: { type: integer }
        disk_needed: { type: integer }
        disk_available: { type: [integer, 'null'] }
    Migration:
      type: object
      properties:
        url: { type: string }
        phase: { type: string, enum: [linked, ending, unfinished] }
        started_at: { type: string }
        error: { type: [string, 'null'], description: Why the old broker cannot be reached }
        problems: { type: array, items: { type: string }, description: What could not be copied or linked }
        queues: { type: array, items: { $ref: '#/components/schemas/QueueProgress' } }
        clients: { type: array, items: { $ref: '#/components/schemas/OldClient' } }
    QueueProgress:
      type: object
      properties:
        vhost: { type: string }
        name: { type: string }
        type: { type: string }
        left: { type: integer, description: Messages that are still on the old broker }
        messages_here: { type: integer }
        consumers_here: { type: integer }
        pulled: { type: integer }
        pushed: { type: integer }
        error: { type: [string, 'null'] }
    OldClient:
      type: object
      properties:
        name: { type: string }
        address: { type: string }
        user: { type: string }
        vhost: { type: string }
        protocol: { type: string }
    MigrationEnd:
      type: object
      properties:
        queues: { type: array, items: { $ref: '#/components/schemas/MovedBacklog' } }
        left_here: { type: array, items: { type: string }, description: 'After a cancel, what still has messages here' }
    MovedBacklog:
      type: object
      properties:
        vhost: { type: string }
        name: { type: string }
        found: { type: [integer, 'null'], description: How many messages the queue had by its own count }
        moved: { type: integer }
    GlobalParameter: { type: object, properties: { name: { type: string }, value: { description: Any JSON value } } }
    ClusterName: { type: object, required: [name], properties: { name: { type: string } } }
    Definitions:
      description: The definitions of one virtual host have only the sections from `parameters` on, and their entries have no `vhost`
      type: object
      properties:
        rabbit_version: { type: string }
        rabbitmq_version: { type: string }
        product_name: { type: string }
        product_version: { type: string }
        rabbitmq_definition_format: { type: string, description: '`cluster` or `single_virtual_host`' }
        original_cluster_name: { type: string }
        original_vhost_name: { type: string }
        description: { type: string }
        metadata: { $ref: '#/components/schemas/VhostMetadata' }
        limits: { $ref: '#/components/schemas/Limits' }
        users: { type: array, items: { $ref: '#/components/schemas/UserDefinition' } }
        vhosts: { type: array, items: { $ref: '#/components/schemas/VhostDefinition' } }
        permissions: { type: array, items: { $ref: '#/components/schemas/Permission' } }
        topic_permissions: { type: array, items: { $ref: '#/components/schemas/TopicPermission' } }
        global_parameters: { type: array, items: { $ref: '#/components/schemas/GlobalParameter' } }
        parameters: { type: array, items: { $ref: '#/components/schemas/Parameter' } }
        policies: { type: array, items: { $ref: '#/components/schemas/Policy' } }
        queues: { type: array, items: { $ref: '#/components/schemas/QueueDefinition' } }
        exchanges: { type: array, items: { $ref: '#/components/schemas/ExchangeDefinition' } }
        bindings: { type: array, items: { $ref: '#/components/schemas/Binding' } }
    UserDefinition:
      allOf: [{ $ref: '#/components/schemas/UserChange' }, { type: object, required: [name], properties: { name: { type: string } } }]
    VhostDefinition:
      allOf:
        - { $ref: '#/components/schemas/VhostSpec' }
        - type: object
          required: [name]
          properties: { name: { type: string }, metadata: { $ref: '#/components/schemas/VhostMetadata' } }
    QueueDefinition:
      type: object
      required: [name]
      properties:
        name: { type: string }
        vhost: { type: string }
        durable: { type: boolean, default: true }
        auto_delete: { type: boolean, default: false }
        arguments: { $ref: '#/components/schemas/Table' }
    ExchangeDefinition:
      type: object
      required: [name]
      properties:
        name: { type: string }
        vhost: { type: string }
        type: { type: string }
        durable: { type: boolean, default: true }
        auto_delete: { type: boolean, default: false }
        internal: { type: boolean, default: false }
        arguments: { $ref: '#/components/schemas/Table' }
    ImportReport:
      type: object
      required: [faults, notes]
      properties:
        faults: { type: array, items: { type: string }, description: What prevents the import }
        notes: { type: array, items: { type: string }, description: Remarks that do not prevent it }
        entries:
          type: object
          description: Under `added`, `replaced`, `unchanged` and `skipped`, the number of such entries in each section
          additionalProperties: { type: object, additionalProperties: { type: integer } }
    Versions:
      type: object
      properties:
        product_name: { type: string }
        product_version: { type: string }
        rabbitmq_version: { type: string, description: The RabbitMQ version that Leveret is compatible with }
        management_version: { type: string }
        erlang_version: { type: string }
        erlang_full_version: { type: string }
        crypto_lib_version: { type: string }
    ExchangeType: { type: object, properties: { name: { type: string }, description: { type: string }, enabled: { type: boolean } } }
    Listener:
      type: object
      properties:
        node: { type: string }
        protocol: { type: string, description: 'Such as `amqp`, `amqp/ssl`, `http`, `https` or `clustering`' }
        ip_address: { type: string }
        port: { type: integer }
        tls: { type: boolean }
    HttpContext:
      type: object
      properties:
        node: { type: string }
        description: { type: string }
        path: { type: string }
        ip: { type: string }
        port: { type: string }
    ObjectTotals:
      type: object
      properties:
        connections: { type: integer, format: int64 }
        channels: { type: integer, format: int64 }
        consumers: { type: integer, format: int64 }
        exchanges: { type: integer, format: int64 }
        queues: { type: integer, format: int64 }
    Overview:
      description: The sums cover what the user may see. `listeners` and `contexts` are empty without the `monitoring` tag
      allOf:
        - { $ref: '#/components/schemas/Versions' }
        - type: object
          properties:
            cluster_name: { type: string }
            cluster_tags: { $ref: '#/components/schemas/Table' }
            node_tags: { $ref: '#/components/schemas/Table' }
            node: { type: string }
            rates_mode: { type: string }
            disable_stats: { type: boolean }
            enable_queue_totals: { type: boolean }
            statistics_db_event_queue: { type: integer }
            default_queue_type: { $ref: '#/components/schemas/QueueType' }
            exchange_types: { type: array, items: { $ref: '#/components/schemas/ExchangeType' } }
            message_stats: { $ref: '#/components/schemas/MessageStats' }
            churn_rates: { $ref: '#/components/schemas/Churn' }
            queue_totals: { $ref: '#/components/schemas/Depths' }
            object_totals: { $ref: '#/components/schemas/ObjectTotals' }
            listeners: { type: array, items: { $ref: '#/components/schemas/Listener' } }
            contexts: { type: array, items: { $ref: '#/components/schemas/HttpContext' } }
            is_op_policy_updating_enabled: { type: boolean }
    Member:
      type: object
      properties:
        name: { type: string }
        running: { type: boolean }
        role: { type: string, enum: [leader, follower, joining] }
        lag: { type: [integer, 'null'], format: int64, description: Committed journal entries that the node lacks }
        cluster_address: { type: [string, 'null'] }
        being_drained: { type: boolean }
    Application: { type: object, properties: { name: { type: string }, description: { type: string }, version: { type: string } } }
    Node:
      allOf:
        - { $ref: '#/components/schemas/Member' }
        - { $ref: '#/components/schemas/Versions' }
        - { $ref: '#/components/schemas/Churn' }
        - type: object
          properties:
            type: { type: string }
            partitions: { type: array, items: { type: string } }
            os_pid: { type: string }
            uptime: { type: integer, format: int64, description: Milliseconds }
            processors: { type: integer }
            db_dir: { type: string }
            rates_mode: { type: string }
            enabled_plugins: { type: array, items: { type: string } }
            applications: { type: array, items: { $ref: '#/components/schemas/Application' } }
            exchange_types: { type: array, items: { $ref: '#/components/schemas/ExchangeType' } }
            contexts: { type: array, items: { $ref: '#/components/schemas/HttpContext' } }
            mem_used: { type: integer, format: int64 }
            mem_limit: { type: integer, format: int64 }
            mem_alarm: { type: boolean }
            disk_free: { type: integer, format: int64 }
            disk_free_limit: { type: integer, format: int64 }
            disk_free_alarm: { type: boolean }
            fd_used: { type: integer, format: int64 }
            fd_total: { type: integer, format: int64 }
            sockets_used: { type: integer, format: int64 }
            sockets_total: { type: integer, format: int64 }
            proc_used: { type: integer, format: int64 }
            proc_total: { type: integer, format: int64 }
            run_queue: { type: integer, format: int64 }
    NodeMemory:
      type: object
      properties:
        memory:
          oneOf: [{ $ref: '#/components/schemas/MemoryBytes' }, { type: string, enum: [not_available], description: The node is down }]
    NodeMemoryRelative:
      type: object
      properties:
        memory:
          oneOf: [{ $ref: '#/components/schemas/MemoryPercent' }, { type: string, enum: [not_available], description: The node is down }]
    MemoryBytes:
      description: RabbitMQ's other headings are present, and are 0
      type: object
      properties:
        binary: { type: integer, format: int64, description: Cached messages }
        other_system: { type: integer, format: int64, description: All other memory }
        strategy: { type: string }
        total: { $ref: '#/components/schemas/MemoryTotal' }
      additionalProperties: { type: integer, format: int64 }
    MemoryTotal:
      type: object
      properties:
        erlang: { type: integer, format: int64 }
        rss: { type: integer, format: int64 }
        allocated: { type: integer, format: int64 }
    MemoryPercent:
      type: object
      properties: { binary: { type: integer }, other_system: { type: integer }, total: { type: integer } }
      additionalProperties: { type: integer }
    FeatureFlag:
      type: object
      properties:
        name: { type: string }
        desc: { type: string }
        doc_url: { type: string }
        state: { type: string }
        stability: { type: string }
        provided_by: { type: string }
    NodeStatus:
      allOf:
        - { $ref: '#/components/schemas/Versions' }
        - type: object
          properties:
            name: { type: string }
            running: { type: boolean }
            serving: { type: boolean, description: 'It is running and, in a cluster, in touch with a leader' }
            being_drained: { type: boolean }
            os: { type: string }
            pid: { type: integer, format: int64 }
            uptime: { type: integer, format: int64, description: Seconds }
            processors: { type: integer }
            data_directory: { type: [string, 'null'] }
            listeners: { type: array, items: { $ref: '#/components/schemas/Listener' } }
            app: { oneOf: [{ $ref: '#/components/schemas/AppStatus' }, { type: 'null' }], description: Null while stopped }
    AppStatus:
      description: The fields that can be null are null on a follower
      type: object
      properties:
        cluster_name: { type: [string, 'null'] }
        alarms: { type: array, items: { type: string } }
        memory_used: { type: integer, format: int64 }
        memory_limit: { type: [integer, 'null'], format: int64 }
        disk_free: { type: integer, format: int64 }
        disk_free_limit: { type: integer, format: int64 }
        connection_count: { type: [integer, 'null'], format: int64 }
        queue_count: { type: [integer, 'null'], format: int64 }
        virtual_host_count: { type: [integer, 'null'], format: int64 }
    Size:
      oneOf:
        - type: object
          required: [absolute]
          properties:
            absolute: { oneOf: [{ type: integer, format: int64 }, { type: string }], description: 'Bytes, or text such as `2GB`' }
        - type: object
          required: [relative]
          properties: { relative: { type: number, description: A multiple of the memory available to the process } }
    Setting: { type: object, required: [value], properties: { value: { type: string } } }
    LogLevel:
      type: object
      required: [value]
      properties: { value: { type: string, description: 'Such as `debug`, `info`, `warning`, `error`, `critical` or `none`' } }
    Cluster:
      type: object
      required: [node, leader, term, data_format, running_nodes, nodes]
      properties:
        node: { type: string, description: The node that was asked }
        leader: { type: [string, 'null'] }
        term: { type: integer, format: int64 }
        running_nodes: { type: array, items: { type: string }, description: The nodes that run and vote }
        data_format: { type: integer, description: The data format in force }
        nodes: { type: array, items: { $ref: '#/components/schemas/ClusterMember' } }
    ClusterMember:
      allOf:
        - { $ref: '#/components/schemas/Member' }
        - type: object
          properties:
            versions:
              type: [object, 'null']
              description: Known for the running nodes of a cluster that has a leader
              properties:
                leveret: { type: string }
                cluster_protocol: { type: integer, description: The newest that the node speaks }
                data_format: { type: integer, description: The newest that the node reads }
    ClusterCommand:
      oneOf:
        [{ $ref: '#/components/schemas/JoinCommand' }, { $ref: '#/components/schemas/ForgetCommand' },
         { $ref: '#/components/schemas/RenameCommand' }, { $ref: '#/components/schemas/TransferLeadershipCommand' },
         { $ref: '#/components/schemas/ForceStandaloneCommand' }]
      discriminator:
        propertyName: command
        mapping:
          join: '#/components/schemas/JoinCommand'
          forget: '#/components/schemas/ForgetCommand'
          rename: '#/components/schemas/RenameCommand'
          transfer_leadership: '#/components/schemas/TransferLeadershipCommand'
          force_standalone: '#/components/schemas/ForceStandaloneCommand'
    JoinCommand:
      type: object
      required: [command, address]
      properties: { command: { type: string, enum: [join] }, address: { type: string } }
    ForgetCommand:
      type: object
      required: [command, node]
      properties: { command: { type: string, enum: [forget] }, node: { type: string }, offline: { type: boolean, default: false } }
    RenameCommand:
      type: object
      required: [command, names]
      properties:
        command: { type: string, enum: [rename] }
        names:
          description: Pairs of the old and the new name
          type: array
          minItems: 1
          items: { type: array, items: { type: string }, minItems: 2, maxItems: 2 }
    TransferLeadershipCommand:
      type: object
      required: [command]
      properties: { command: { type: string, enum: [transfer_leadership] }, to: { type: string, description: Any other node if left out } }
    ForceStandaloneCommand: { type: object, required: [command], properties: { command: { type: string, enum: [force_standalone] } } }
    ClusterNotice: { type: object, required: [notice], properties: { notice: { type: [string, 'null'] } } }
    Probe:
      type: object
      required: [status]
      properties: { status: { type: string, enum: [ok, failed] }, reason: { type: string, description: Only on failure } }
    Health:
      description: Each check gives only the details that concern it
      allOf:
        - { $ref: '#/components/schemas/Probe' }
        - type: object
          properties:
            alarms: { type: array, items: { $ref: '#/components/schemas/Alarm' } }
            node: { type: string }
            leader: { type: [string, 'null'] }
            data_format: { type: integer, description: The data format in force }
        nodes: { type: array, items: { $ref: '#/components/schemas/ClusterMember' } }
    ClusterMember:
      allOf:
        - { $ref: '#/components/schemas/Member' }
        - type: object
          properties:
            versions:
              type: [object, 'null']
              description: Known for the running nodes of a cluster that has a leader
              properties:
                leveret: { type: string }
                cluster_protocol: { type: integer, description: The newest that the node speaks }
                data_format: { type: integer, description: The newest that the node reads }
            port: { type: integer }
            ports: { type: array, items: { type: integer } }
            protocols: { type: array, items: { type: string } }
            missing: { $ref: '#/components/schemas/MissingListener' }
            expired: { type: array, items: { $ref: '#/components/schemas/ExpiringCertificate' } }
    Alarm: { type: object, properties: { node: { type: string }, resource: { type: string, enum: [memory, disk] } } }
    MissingListener: { description: 'A port, or a list of protocols', oneOf: [{ type: integer }, { type: array, items: { type: string } }] }
    ExpiringCertificate:
      type: object
      properties: { node: { type: string }, certfile_expires_on: { type: array, items: { type: string } } }
    QueuePage:
      allOf:
        - { $ref: '#/components/schemas/Page' }
        - { type: object, required: [items], properties: { items: { type: array, items: { $ref: '#/components/schemas/Queue' } } } }
    ExchangePage:
      allOf:
        - { $ref: '#/components/schemas/Page' }
        - { type: object, required: [items], properties: { items: { type: array, items: { $ref: '#/components/schemas/Exchange' } } } }
    BindingPage:
      allOf:
        - { $ref: '#/components/schemas/Page' }
        - { type: object, required: [items], properties: { items: { type: array, items: { $ref: '#/components/schemas/Binding' } } } }
    ConnectionPage:
      allOf:
        - { $ref: '#/components/schemas/Page' }
        - { type: object, required: [items], properties: { items: { type: array, items: { $ref: '#/components/schemas/Connection' } } } }
    ChannelPage:
      allOf:
        - { $ref: '#/components/schemas/Page' }
        - { type: object, required: [items], properties: { items: { type: array, items: { $ref: '#/components/schemas/Channel' } } } }
    ConsumerPage:
      allOf:
        - { $ref: '#/components/schemas/Page' }
        - { type: object, required: [items], properties: { items: { type: array, items: { $ref: '#/components/schemas/Consumer' } } } }
    VhostPage:
      allOf:
        - { $ref: '#/components/schemas/Page' }
        - { type: object, required: [items], properties: { items: { type: array, items: { $ref: '#/components/schemas/Vhost' } } } }
    VhostLimitsPage:
      allOf:
        - { $ref: '#/components/schemas/Page' }
        - { type: object, required: [items], properties: { items: { type: array, items: { $ref: '#/components/schemas/VhostLimits' } } } }
    AuditRecordPage:
      allOf:
        - { $ref: '#/components/schemas/Page' }
        - { type: object, required: [items], properties: { items: { type: array, items: { $ref: '#/components/schemas/AuditRecord' } } } }
    UserPage:
      allOf:
        - { $ref: '#/components/schemas/Page' }
        - { type: object, required: [items], properties: { items: { type: array, items: { $ref: '#/components/schemas/User' } } } }
    UserLimitsPage:
      allOf:
        - { $ref: '#/components/schemas/Page' }
        - { type: object, required: [items], properties: { items: { type: array, items: { $ref: '#/components/schemas/UserLimits' } } } }
    PermissionPage:
      allOf:
        - { $ref: '#/components/schemas/Page' }
        - { type: object, required: [items], properties: { items: { type: array, items: { $ref: '#/components/schemas/Permission' } } } }
    TopicPermissionPage:
      allOf:
        - { $ref: '#/components/schemas/Page' }
        - type: object
          required: [items]
          properties: { items: { type: array, items: { $ref: '#/components/schemas/TopicPermission' } } }
    PolicyPage:
      allOf:
        - { $ref: '#/components/schemas/Page' }
        - { type: object, required: [items], properties: { items: { type: array, items: { $ref: '#/components/schemas/Policy' } } } }
    ParameterPage:
      allOf:
        - { $ref: '#/components/schemas/Page' }
        - { type: object, required: [items], properties: { items: { type: array, items: { $ref: '#/components/schemas/Parameter' } } } }
    ShovelPage:
      allOf:
        - { $ref: '#/components/schemas/Page' }
        - { type: object, required: [items], properties: { items: { type: array, items: { $ref: '#/components/schemas/Shovel' } } } }
    FederationLinkPage:
      allOf:
        - { $ref: '#/components/schemas/Page' }
        - type: object
          required: [items]
          properties: { items: { type: array, items: { $ref: '#/components/schemas/FederationLink' } } }
    GlobalParameterPage:
      allOf:
        - { $ref: '#/components/schemas/Page' }
        - type: object
          required: [items]
          properties: { items: { type: array, items: { $ref: '#/components/schemas/GlobalParameter' } } }
    NodePage:
      allOf:
        - { $ref: '#/components/schemas/Page' }
        - { type: object, required: [items], properties: { items: { type: array, items: { $ref: '#/components/schemas/Node' } } } }
    FeatureFlagPage:
      allOf:
        - { $ref: '#/components/schemas/Page' }
        - { type: object, required: [items], properties: { items: { type: array, items: { $ref: '#/components/schemas/FeatureFlag' } } } }
