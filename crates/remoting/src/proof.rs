//! The proof of the cluster's secret ([`Challenge`]), carried in frames.

use std::io::{self, ErrorKind};
use std::pin::pin;
use std::time::Duration;

use sprocket_access::{Cluster, Secret};
use sprocket_net::{Challenge, ProofFailure, Stream};
use sprocket_protocol::frame::{Envelope, Header, take_frame};
use sprocket_protocol::requests::GetRoute;
use sprocket_protocol::{Content, Refusal, Status};
use tokio::time::timeout;

use crate::Call;
use crate::tls_only::TLS_ONLY;

/// Sprocket's own request codes. A node without a secret refuses them.
pub(crate) const GET_CLUSTER_NONCE: i32 = 90200;
pub(crate) const PROVE_CLUSTER_SECRET: i32 = 90201;
const MAX_REPLY_SIZE: usize = 64 << 10;
/// A peer numbers its requests from 0, so it drops a late reply to these.
const EXCHANGE_OPAQUE: i32 = -1;
const PROBE_OPAQUE: i32 = -2;
const PROBE_AFTER: Duration = Duration::from_millis(250);

/// The answerer's part. `pending` is the connection's unanswered challenge.
pub(crate) fn answer(call: &Call<'_>, secret: &Secret, pending: &mut Option<Box<Challenge>>) -> Result<(), Refusal> {
    let reply = if call.header.code == GET_CLUSTER_NONCE {
        let binding = call.peer.outbox.lock().tls.as_ref().map(|session| session.channel_binding()).transpose();
        let challenge = binding.and_then(|binding| Challenge::new(secret, binding));
        pending.insert(Box::new(challenge.map_err(|cause| Status::SYSTEM_ERROR.because(cause))?)).nonce()
    } else {
        let proof = pending.take().and_then(|challenge| challenge.answer(call.body));
        let proof = proof.ok_or_else(|| Status::NO_PERMISSION.because(ProofFailure::SecretsDiffer))?;
        call.peer.promote_to_node();
        proof
    };
    call.responder().answer(Ok(&reply[..]));
    Ok(())
}

/// The caller's part. Apache's servers give no nonce, and go on.
pub(crate) async fn prove(stream: &Stream, cluster: &Cluster) -> io::Result<()> {
    let Some(secret) = cluster.secret() else { return Ok(()) };
    let Some(nonce) = ask_for_nonce(stream).await? else {
        return stream.require_listed(cluster, ProofFailure::NoSecret);
    };
    let challenge = stream.challenge(secret)?;
    request(stream, PROVE_CLUSTER_SECRET, EXCHANGE_OPAQUE, &challenge.claim(&nonce)).await?;
    match read_reply(stream).await? {
        Some(proof) if challenge.accepts_answer(&nonce, &proof) => Ok(()),
        _ => stream.require_listed(cluster, ProofFailure::SecretsDiffer),
    }
}

/// Apache 4.9's name server never answers a code that it does not know, so a silent server is asked something that
/// all answer. Sprocket's answer in order, which tells a slow one from that.
async fn ask_for_nonce(stream: &Stream) -> io::Result<Option<Vec<u8>>> {
    request(stream, GET_CLUSTER_NONCE, EXCHANGE_OPAQUE, &()).await?;
    let mut reply = pin!(read_reply(stream));
    if let Ok(nonce) = timeout(PROBE_AFTER, &mut reply).await {
        return nonce;
    }
    request(stream, GetRoute::CODE, PROBE_OPAQUE, &GetRoute { topic: "NO_SUCH_TOPIC", standard_json_only: false })
        .await?;
    let nonce = reply.await?;
    if nonce.is_some() {
        read_reply(stream).await?;
    }
    Ok(nonce)
}

async fn request<'a>(stream: &Stream, code: i32, opaque: i32, content: &impl Content<'a>) -> io::Result<()> {
    let mut request = Vec::new();
    Envelope::request(code, opaque).write(content, &mut request);
    stream.write(&request).await
}

/// The next frame's body, if that is a successful reply in the exchange.
async fn read_reply(stream: &Stream) -> io::Result<Option<Vec<u8>>> {
    let prefix = stream.read_array().await?;
    let length = u32::from_be_bytes(prefix) as usize;
    if length > MAX_REPLY_SIZE {
        return Err(io::Error::other("it does not speak RocketMQ's protocol"));
    }
    let (frame, mut header) = ([&prefix[..], &stream.read_exactly(length).await?].concat(), Header::default());
    let body = take_frame(&mut &frame[..], &mut header).map_err(io::Error::other)?;
    if header.remark() == TLS_ONLY {
        return Err(io::Error::new(ErrorKind::PermissionDenied, TLS_ONLY));
    }
    Ok(body.filter(|_| header.opaque == EXCHANGE_OPAQUE && header.status() == Status::SUCCESS).map(<[u8]>::to_vec))
}
