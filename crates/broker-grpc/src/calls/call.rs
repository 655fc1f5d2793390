//! What every call goes through: it is authenticated, read, authorized and then served.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use sprocket_broker::SYSTEM_GROUP_PREFIX;
use sprocket_net::MAX_SMALL_FRAME;
use sprocket_protocol::escape::EscapeControls;
use sprocket_protocol::{Language, Need, names};
use tokio::time::Instant;

use crate::clients::ClientKey;
use crate::cluster::messaging::Origin;
use crate::failure::{Failure, Result};
use crate::front_end::FrontEnd;
use crate::http2::connection::{CALL_SIZE, Connection, OpenBytes};
use crate::http2::metadata::Metadata;
use crate::http2::requests::{RequestMemory, Requests};
use crate::proto::{Code, Resource, Status, StatusResponse};

/// For a client that sets no deadline.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_TIMEOUT: Duration = Duration::from_mins(15);
/// How long before its deadline a client is told why its call has not succeeded.
const ANSWER_MARGIN: Duration = Duration::from_millis(200);
const MAX_CLIENT_ID_LENGTH: usize = 512;

/// A call whose caller is known.
pub(super) struct Call<'a> {
    pub(super) front: &'a FrontEnd,
    pub(super) origin: Origin,
    pub(super) client: ClientKey,
    pub(super) language: Language,
    _open: OpenBytes<'a>,
}

/// A request is of no use to a handler until [`Call::decode`] has granted what it needs.
pub(super) trait Request: prost::Message + Default {
    const MAX_SIZE: usize = MAX_SMALL_FRAME;

    fn needs(&self) -> impl Iterator<Item = Need<'_>>;

    /// For a request that could take far more memory than bytes.
    fn check_before_decoding(_: &Bytes) -> Result<()> {
        Ok(())
    }
}

/// One with one response.
pub(super) trait Unary: Request {
    type Response: prost::Message;

    fn serve(self, call: &Call<'_>) -> impl Future<Output = Result<Self::Response>> + Send;
}

pub(super) fn refuse(front: &FrontEnd, failure: Failure) -> Status {
    tracing::debug!("a gRPC call was refused: {} (code {})", failure.message.escape_controls(), failure.code.0);
    front.host.note_refusal(failure.cause());
    failure.into()
}

pub(super) fn done() -> StatusResponse {
    StatusResponse { status: Status::ok() }
}

impl<'a> Call<'a> {
    pub(super) fn new(front: &'a FrontEnd, connection: &'a Arc<Connection>, metadata: &Metadata) -> Result<Self> {
        if let Some(refusal) = &connection.refusal {
            return Err(Code::FORBIDDEN.because(refusal));
        }
        let (gate, mut digest) = (&front.host.broker.gate, [0; 20]);
        let signature = gate.accounts.as_ref().and_then(|_| metadata.signature(&mut digest));
        let (caller, account) = gate.authenticate(connection.trustworthy_ip, signature)?;
        let id = metadata.client_id().filter(|id| id.len() <= MAX_CLIENT_ID_LENGTH).ok_or_else(|| {
            Code::CLIENT_ID_REQUIRED.because(format_args!("x-mq-client-id must have 1 to {MAX_CLIENT_ID_LENGTH} bytes"))
        })?;
        let timeout = metadata.timeout().unwrap_or(DEFAULT_TIMEOUT).min(MAX_TIMEOUT);
        let deadline = Instant::now() + timeout - ANSWER_MARGIN.min(timeout / 4);
        let client = ClientKey { account: caller.account_name().map(Into::into), id: id.into() };
        let (origin, _open) = (
            Origin { connection: connection.clone(), thread: connection.thread, caller, account, deadline },
            connection.hold(CALL_SIZE)?,
        );
        Ok(Self { front, origin, client, language: metadata.language(), _open })
    }

    pub(super) async fn read<'r, R: Request>(&self, requests: Requests<'r>) -> Result<(R, RequestMemory<'r>)> {
        let (bytes, memory) = requests.only(R::MAX_SIZE).await?;
        Ok((self.decode(bytes)?, memory))
    }

    pub(super) fn decode<R: Request>(&self, bytes: Bytes) -> Result<R> {
        R::check_before_decoding(&bytes)?;
        let request = R::decode(bytes).map_err(unreadable)?;
        for need in request.needs() {
            check_name(need)?;
            self.origin.caller.check(need)?;
        }
        self.origin.connection.establish();
        Ok(request)
    }
}

pub(super) fn unreadable(cause: prost::DecodeError) -> Failure {
    Code::BAD_REQUEST.because(format_args!("the request cannot be read: {cause}"))
}

/// As through Apache's proxy, the system's topics and groups are out of reach.
fn check_name(need: Need<'_>) -> Result<()> {
    let (code, name, checked, is_system) = match need {
        Need::Publish(topic) | Need::Subscribe(topic) | Need::Topic(topic) => {
            (Code::ILLEGAL_TOPIC, topic, names::check_topic(topic), names::is_system(topic))
        }
        Need::Join(group) => {
            (Code::ILLEGAL_CONSUMER_GROUP, group, names::check_group(group), group.starts_with(SYSTEM_GROUP_PREFIX))
        }
        _ => return Ok(()),
    };
    checked.map_err(|cause| code.because(cause))?;
    if is_system { Err(code.because(format_args!("{name} is the system's own; use another name"))) } else { Ok(()) }
}

pub(super) fn to_consume<'a>(group: &'a Resource, topic: &'a Resource) -> impl Iterator<Item = Need<'a>> {
    [Need::Subscribe(&topic.name), Need::Join(&group.name)].into_iter()
}
