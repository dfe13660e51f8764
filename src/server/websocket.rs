//! The listeners of WebSocket: the upgrade, and the choice between MQTT and STOMP.

use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::clients::{ClientServices, SessionSource};
use crate::broker::Peer;
use crate::log::clip;
use crate::net::websocket::{MessageFraming, UpgradeRefusal, UpgradeRequest, WebSocket, is_trusted_origin};
use crate::net::{ClientHandler, ClientStream, DrainTicket, Protocol};
use crate::protocol::front_end::FrontEnd;
use crate::sys::clock::timeout;

/// The names that a client may ask for, the best first.
const MQTT_SUBPROTOCOLS: [&str; 2] = ["mqtt", "mqttv3.1"];
const STOMP_SUBPROTOCOLS: [&str; 3] = ["v12.stomp", "v11.stomp", "v10.stomp"];
const READ_SIZE: usize = 2048;
/// How long a client gets to read why it is refused.
const REFUSAL_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
enum Subprotocol {
    Mqtt(&'static str),
    /// A client of STOMP need not name one.
    Stomp(Option<&'static str>),
}

/// A client that has been told that its WebSocket is open.
struct OpenedWebSocket {
    subprotocol: Subprotocol,
    #[cfg_attr(not(feature = "stomp"), expect(dead_code))]
    login: Option<(Vec<u8>, Vec<u8>)>,
    /// What has followed its request.
    first_input: Vec<u8>,
}

pub struct WebSocketHandler<S> {
    pub services: Arc<ClientServices<S>>,
    pub has_mqtt: bool,
    pub has_stomp: bool,
}

/// `None` if the client hangs up first.
async fn read_request(
    stream: &mut impl ClientStream,
    input: &mut Vec<u8>,
) -> Option<Result<UpgradeRequest, UpgradeRefusal>> {
    loop {
        let seen = input.len();
        input.reserve(READ_SIZE);
        stream.read_buf(input).await.ok().filter(|read| *read > 0)?;
        if let Some(outcome) = UpgradeRequest::parse(input, seen).transpose() {
            return Some(outcome);
        }
    }
}

/// Hanging up on unread input would reset the socket, and the client might never see the response.
async fn send_refusal(stream: &mut impl ClientStream, refusal: &UpgradeRefusal) -> std::io::Result<()> {
    stream.write_all(refusal.response().as_bytes()).await?;
    stream.shutdown().await?;
    while stream.read(&mut [0; READ_SIZE]).await? > 0 {}
    Ok(())
}

impl<S: SessionSource> WebSocketHandler<S> {
    fn choose(&self, request: &UpgradeRequest) -> Result<Subprotocol, UpgradeRefusal> {
        let config = &self.services.config;
        let listed = &config.websocket_origins;
        if let Some(origin) = request.origin.as_ref().filter(|origin| !listed.is_empty() && !listed.contains(origin)) {
            return Err(UpgradeRefusal::UnlistedOrigin(clip(origin).into()));
        }
        let offered = |names: &[&'static str]| {
            names.iter().copied().find(|name| request.subprotocols.iter().any(|offer| offer == name))
        };
        let may_be_mqtt = self.has_mqtt && request.path == config.web_mqtt_path;
        match offered(&MQTT_SUBPROTOCOLS) {
            Some(name) if may_be_mqtt => Ok(Subprotocol::Mqtt(name)),
            _ if self.has_stomp && request.path == config.web_stomp_path => {
                Ok(Subprotocol::Stomp(offered(&STOMP_SUBPROTOCOLS)))
            }
            _ if may_be_mqtt => Err(UpgradeRefusal::NoSubprotocol(MQTT_SUBPROTOCOLS[0])),
            _ => Err(UpgradeRefusal::UnknownPath),
        }
    }

    /// A page of another site must not get the rights that `loopback_users` keeps for this machine.
    fn judge_origin(&self, origin: &str, peer: &mut Peer) {
        if peer.is_loopback() && !is_trusted_origin(origin, &self.services.config.websocket_origins) {
            peer.is_origin_unknown = true;
            tracing::info!(
                connection = %peer,
                origin = &*clip(origin),
                "a page that is not from localhost counts as a remote client, so guest and other loopback_users are \
                 refused; websocket_origins can list it"
            );
        }
    }

    async fn upgrade(&self, stream: &mut impl ClientStream, peer: &mut Peer) -> Option<OpenedWebSocket> {
        let handshake_timeout = self.services.config.handshake_timeout.to_duration();
        let mut input = Vec::new();
        let request = timeout(handshake_timeout, read_request(stream, &mut input)).await;
        let request = request.unwrap_or(Some(Err(UpgradeRefusal::TimedOut)))?;
        let (subprotocol, request) = match request.and_then(|request| Ok((self.choose(&request)?, request))) {
            Ok(chosen) => chosen,
            Err(refusal) => {
                tracing::warn!(connection = %peer, reason = %refusal, "refusing a WebSocket");
                timeout(REFUSAL_TIMEOUT, send_refusal(stream, &refusal)).await.ok();
                return None;
            }
        };
        if let Some(origin) = &request.origin {
            self.judge_origin(origin, peer);
        }
        let response = request.accept(match subprotocol {
            Subprotocol::Mqtt(name) => Some(name),
            Subprotocol::Stomp(name) => name,
        });
        let send = async {
            stream.write_all(response.as_bytes()).await?;
            stream.flush().await
        };
        timeout(handshake_timeout, send).await.ok()?.ok()?;
        Some(OpenedWebSocket { subprotocol, first_input: input[request.length..].into(), login: request.login })
    }

    async fn carry<F: FrontEnd>(
        &self,
        stream: impl ClientStream,
        peer: &Peer,
        ticket: &mut DrainTicket,
        first_input: Vec<u8>,
        framing: MessageFraming,
        prepare: impl FnOnce(&mut F) + Send,
    ) {
        let begin = move |session, now| {
            let mut inner = self.services.connect::<F>(session, peer, true, now);
            prepare(inner.front_end());
            let mut connection = WebSocket::new(inner, framing, peer, now);
            connection.input(&first_input, now);
            connection
        };
        self.services.sessions.serve(stream, peer, ticket, begin).await;
    }
}

impl<S: SessionSource> ClientHandler for WebSocketHandler<S> {
    async fn serve(self: Arc<Self>, mut stream: impl ClientStream, mut peer: Peer) {
        let Some(mut ticket) = self.services.drain.admit() else { return };
        let opened = tokio::select! {
            biased;
            // Boxed, so that the connection's task does not keep room for it.
            opened = Box::pin(self.upgrade(&mut stream, &mut peer)) => opened,
            _ = ticket.turn() => None,
        };
        let Some(opened) = opened else { return };
        match opened.subprotocol {
            #[cfg(feature = "mqtt")]
            Subprotocol::Mqtt(_) => {
                let prepare = |_: &mut crate::protocol::mqtt::MqttFrontEnd| {};
                self.carry(&mut stream, &peer, &mut ticket, opened.first_input, MessageFraming::Stream, prepare).await;
            }
            #[cfg(feature = "stomp")]
            Subprotocol::Stomp(_) => {
                use crate::protocol::stomp::{StompFrontEnd, first_frame_length};
                let config = &self.services.config;
                let framing =
                    MessageFraming::Frames { length_of: first_frame_length, allows_text: !config.web_stomp_binary };
                let login = opened.login.filter(|_| config.web_stomp_http_auth);
                let prepare = |front_end: &mut StompFrontEnd| front_end.set_http_login(login);
                self.carry(&mut stream, &peer, &mut ticket, opened.first_input, framing, prepare).await;
            }
            // A listener whose protocol has been left out of the build is never bound.
            #[cfg(not(all(feature = "mqtt", feature = "stomp")))]
            _ => {}
        }
    }

    fn close_clients(&self) {
        self.services.sessions.close_clients();
    }
}
