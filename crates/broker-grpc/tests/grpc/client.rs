use std::net::SocketAddr;
use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use h2::client::{ResponseFuture, SendRequest};
use h2::{RecvStream, SendStream};
use hmac::{Hmac, Mac};
use sprocket_broker_grpc::proto::*;
use tokio::net::TcpStream;
use tokio::task::JoinSet;

pub(crate) const PATIENCE: Duration = Duration::from_secs(30);

/// Dropping it closes its connection.
pub(crate) struct Client {
    pub(crate) calls: SendRequest<Bytes>,
    pub(crate) id: String,
    pub(crate) language: &'static str,
    pub(crate) keys: Option<(String, String)>,
    pub(crate) connection: JoinSet<()>,
}

pub(crate) struct Stream {
    pub(crate) requests: SendStream<Bytes>,
    response: ResponseFuture,
    body: Option<RecvStream>,
    received: BytesMut,
    /// Set at its end.
    pub(crate) grpc_status: Option<String>,
}

pub(crate) fn message(topic: &str, body: impl Into<Bytes>, change: impl FnOnce(&mut SystemProperties)) -> Message {
    let mut system_properties =
        SystemProperties { message_id: "0100000000000000000000000000000007".into(), ..Default::default() };
    change(&mut system_properties);
    Message { topic: Resource::named(topic), user_properties: Vec::new(), system_properties, body: body.into() }
}

pub(crate) fn plain(topic: &str, body: impl Into<Bytes>) -> Message {
    message(topic, body, |_| {})
}

/// It does not wait, and hides what it gets for a minute.
pub(crate) fn receiving(group: &str, topic: &str, broker: &str) -> ReceiveMessageRequest {
    let broker = Broker { name: broker.into(), endpoints: None };
    ReceiveMessageRequest {
        group: Resource::named(group),
        queue: MessageQueue { topic: Resource::named(topic), broker, ..Default::default() },
        batch_size: 32,
        invisible_for: Some(Time::from_millis(60_000)),
        long_polling_timeout: Some(Time::default()),
        ..Default::default()
    }
}

pub(crate) fn waiting(request: ReceiveMessageRequest) -> ReceiveMessageRequest {
    ReceiveMessageRequest { long_polling_timeout: Some(Time::from_millis(20_000)), ..request }
}

pub(crate) fn route_query(topic: &str) -> QueryRouteRequest {
    let addresses = vec![Address { host: "mq.example".into(), port: 443 }];
    QueryRouteRequest { topic: Resource::named(topic), endpoints: Endpoints { scheme: 3, addresses } }
}

pub(crate) fn producer_of(topics: &[&str]) -> Settings {
    let topics = topics.iter().map(|topic| Resource::named(topic)).collect();
    Settings {
        client_type: Some(client_type::PRODUCER),
        publishing: Some(Publishing { topics, ..Default::default() }),
        ..Default::default()
    }
}

pub(crate) fn consumer_of(group: &str, topic: &str) -> Settings {
    let entries = vec![SubscriptionEntry { topic: Resource::named(topic), filter: FilterExpression::default() }];
    let subscription = Some(Subscription { group: Resource::named(group), entries, ..Default::default() });
    let user_agent = UserAgent { version: "5.2.2".into() };
    Settings { client_type: Some(client_type::PUSH_CONSUMER), subscription, user_agent, ..Default::default() }
}

pub(crate) fn handle(message: &Message) -> String {
    message.system_properties.receipt_handle.clone().unwrap()
}

pub(crate) fn texts(messages: &[Message]) -> Vec<&str> {
    messages.iter().map(|message| str::from_utf8(&message.body).unwrap()).collect()
}

pub(crate) fn frame(bytes: &[u8]) -> Bytes {
    [&[0][..], &(bytes.len() as u32).to_be_bytes(), bytes].concat().into()
}

impl Client {
    pub(crate) async fn connect(address: SocketAddr, id: &str) -> Self {
        // A stream that is not read holds up only itself.
        Self::connect_with(h2::client::Builder::new().initial_connection_window_size(1 << 30), address, id).await
    }

    pub(crate) async fn connect_with(builder: &h2::client::Builder, address: SocketAddr, id: &str) -> Self {
        Self::over(builder, TcpStream::connect(address).await.unwrap(), id).await
    }

    pub(crate) async fn over(builder: &h2::client::Builder, socket: TcpStream, id: &str) -> Self {
        socket.set_nodelay(true).unwrap();
        let (calls, connection) = builder.handshake(socket).await.unwrap();
        let connection = JoinSet::from_iter([async { _ = connection.await }]);
        Self { calls, id: id.into(), language: "GO", keys: None, connection }
    }

    /// Its key is its name and `-key`.
    pub(crate) fn signed_as(self, account: &str) -> Self {
        Self { keys: Some((account.into(), format!("{account}-key"))), ..self }
    }

    pub(crate) async fn open(&self, call: &str) -> Stream {
        let mut request = http::Request::post(format!("http://broker{SERVICE}{call}"))
            .header("content-type", "application/grpc")
            .header("x-mq-client-id", self.id.as_bytes())
            .header("x-mq-language", self.language)
            .header("x-mq-date-time", "20270102T030405Z");
        if let Some((access_key, secret)) = &self.keys {
            let digest =
                Hmac::<sha1::Sha1>::new_from_slice(secret.as_bytes()).unwrap().chain_update("20270102T030405Z");
            let signature = hex::encode(digest.finalize().into_bytes());
            let text =
                format!("MQv2-HMAC-SHA1 Credential={access_key}, SignedHeaders=x-mq-date-time, Signature={signature}");
            request = request.header("authorization", text);
        }
        let (response, requests) =
            self.calls.clone().ready().await.unwrap().send_request(request.body(()).unwrap(), false).unwrap();
        Stream { requests, response, body: None, received: BytesMut::new(), grpc_status: None }
    }

    pub(crate) async fn start(&self, call: &str, request: &impl prost::Message) -> Stream {
        let mut stream = self.open(call).await;
        // A refusal may have ended the stream already.
        _ = stream.requests.send_data(frame(&request.encode_to_vec()), true);
        stream
    }

    pub(crate) async fn call<T: prost::Message + Default>(&self, call: &str, request: &impl prost::Message) -> T {
        let mut stream = self.start(call, request).await;
        let response = stream.next().await.unwrap();
        while stream.next::<()>().await.is_some() {}
        assert_eq!(stream.grpc_status.as_deref(), Some("0"));
        response
    }

    pub(crate) async fn code(&self, call: &str, request: &impl prost::Message) -> Code {
        Code(self.call::<StatusResponse>(call, request).await.status.code)
    }

    pub(crate) async fn try_send(&self, message: Message) -> SendMessageResponse {
        self.call("SendMessage", &SendMessageRequest { messages: vec![message] }).await
    }

    pub(crate) async fn send(&self, message: Message) -> SendResult {
        let mut response = self.try_send(message).await;
        assert_eq!(response.status, Status::ok());
        response.entries.remove(0)
    }

    pub(crate) async fn receive(&self, request: &ReceiveMessageRequest) -> Vec<Message> {
        self.start("ReceiveMessage", request).await.messages().await
    }

    pub(crate) async fn ack(&self, group: &str, message: &Message) -> Code {
        let entries = vec![AckEntry { message_id: String::new(), receipt_handle: handle(message) }];
        self.code(
            "AckMessage",
            &AckMessageRequest { group: Resource::named(group), topic: message.topic.clone(), entries },
        )
        .await
    }

    pub(crate) async fn decide(&self, topic: &str, transaction_id: &str, resolution: i32) -> Code {
        let (topic, transaction_id) = (Resource::named(topic), transaction_id.into());
        self.code("EndTransaction", &EndTransactionRequest { topic, transaction_id, resolution, ..Default::default() })
            .await
    }

    /// Returns the telemetry stream, and the settings as the broker has completed them.
    pub(crate) async fn join(&self, settings: Settings) -> (Stream, Option<Settings>) {
        let (mut stream, command) =
            (self.open("Telemetry").await, TelemetryCommand { settings: Some(settings), ..Default::default() });
        _ = stream.requests.send_data(frame(&prost::Message::encode_to_vec(&command)), false);
        let settings = stream.next::<TelemetryCommand>().await.and_then(|command| command.settings);
        (stream, settings)
    }
}

impl Stream {
    pub(crate) async fn next<T: prost::Message + Default>(&mut self) -> Option<T> {
        tokio::time::timeout(PATIENCE, self.next_bytes()).await.unwrap().map(|bytes| T::decode(bytes).unwrap())
    }

    /// Of a receive, whose status must come first and whose time last.
    pub(crate) async fn messages(&mut self) -> Vec<Message> {
        let status = self.next::<ReceiveMessageResponse>().await.unwrap().status.unwrap();
        let mut messages = Vec::new();
        while let Some(message) =
            self.next::<ReceiveMessageResponse>().await.map(|it| it.message.ok_or(it.delivered_at))
        {
            match message {
                Ok(message) => messages.push(message),
                Err(delivered_at) => assert!(delivered_at.is_some() && self.next::<()>().await.is_none()),
            }
        }
        let expected = if messages.is_empty() { Code::MESSAGE_NOT_FOUND } else { Code::OK };
        assert_eq!(Code(status.code), expected, "{}", status.message);
        messages
    }

    async fn next_bytes(&mut self) -> Option<Bytes> {
        let status = |headers: &http::HeaderMap| headers.get("grpc-status").map(|it| it.to_str().unwrap().to_owned());
        if self.body.is_none() {
            let (head, body) = (&mut self.response).await.ok()?.into_parts();
            (self.grpc_status, self.body) = (status(&head.headers), Some(body));
        }
        let body = self.body.as_mut()?;
        loop {
            let size = self.received.get(1..5).map(|mut size| 5 + size.get_u32() as usize);
            if let Some(size) = size.filter(|size| *size <= self.received.len()) {
                return Some(self.received.split_to(size).freeze().slice(5..));
            }
            let Some(Ok(chunk)) = body.data().await else { break };
            _ = body.flow_control().release_capacity(chunk.len());
            self.received.extend_from_slice(&chunk);
        }
        if let Ok(Some(trailers)) = body.trailers().await {
            self.grpc_status = status(&trailers);
        }
        None
    }
}
