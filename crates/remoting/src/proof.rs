//! Two nodes show each other that they know the cluster's secret, once for each connection.
//!
//! ```text
//! answerer to caller   a nonce
//! caller to answerer   a nonce of its own, and its proof
//! answerer to caller   its proof
//! ```
//!
//! A proof is an HMAC of the side that makes it, both nonces and the TLS session, if any. So it is of no use on
//! another connection, or sent back. The caller goes first, so that a stranger gets nothing to guess the secret from.

use std::io::{self, ErrorKind};
use std::pin::pin;
use std::time::Duration;

use sprocket_access::{Cluster, Secret};
use sprocket_protocol::frame::{Envelope, Header, take_frame};
use sprocket_protocol::requests::GetRoute;
use sprocket_protocol::{Content, Refusal, Status};
use tokio::time::timeout;

use crate::tls::PROVIDER;
use crate::{Call, Stream};

/// The requests that carry the exchange where a port speaks in frames. A node without a secret refuses them.
pub(crate) const ASK_FOR_NONCE: i32 = 90200;
pub(crate) const PROVE: i32 = 90201;
const MAX_REPLY_SIZE: usize = 64 << 10;
/// A peer numbers its requests from 0, so it drops a late reply to these.
const ASKING: i32 = -1;
const NUDGING: i32 = -2;
const NUDGE_AFTER: Duration = Duration::from_millis(250);

const CALLER: &[u8] = b"caller";
const ANSWERER: &[u8] = b"answerer";
/// Sent on a bare stream in place of a nonce or a proof that cannot be given.
const NOTHING: [u8; 32] = [0; 32];

const DIFFERS: &str = "the cluster secrets differ; give every node the same clusterSecret";
const HAS_NONE: &str = "it has no cluster secret; give it the same clusterSecret, or, if it is Apache's, list its \
                        address in clusterAllowedAddresses";

/// One side's half of an exchange.
pub(crate) struct Challenge {
    secret: Secret,
    nonce: [u8; 32],
    binding: Option<[u8; 32]>,
}

impl Challenge {
    fn new(secret: &Secret, binding: Option<[u8; 32]>) -> io::Result<Self> {
        let mut nonce = [0; 32];
        PROVIDER.secure_random.fill(&mut nonce).map_err(|_| io::Error::other("the system gives no random bytes"))?;
        Ok(Self { secret: secret.clone(), nonce, binding })
    }

    fn parts<'a>(&'a self, side: &'a [u8], provers: &'a [u8], judges: &'a [u8]) -> [&'a [u8]; 4] {
        [side, provers, judges, self.binding.as_ref().map_or(&[], |binding| binding)]
    }

    fn prove(&self, side: &[u8], their_nonce: &[u8]) -> [u8; 32] {
        self.secret.prove(&self.parts(side, &self.nonce, their_nonce))
    }

    fn accepts(&self, side: &[u8], their_nonce: &[u8], proof: &[u8]) -> bool {
        self.secret.accepts(&self.parts(side, their_nonce, &self.nonce), proof)
    }

    fn claim(&self, their_nonce: &[u8]) -> Vec<u8> {
        [self.nonce, self.prove(CALLER, their_nonce)].concat()
    }

    /// The answerer's proof, if the caller's holds.
    fn answer(self, claim: &[u8]) -> Option<[u8; 32]> {
        let (nonce, proof) = claim.split_at_checked(self.nonce.len())?;
        self.accepts(CALLER, nonce, proof).then(|| self.prove(ANSWERER, nonce))
    }
}

/// The answerer's part, in frames. `pending` is the connection's unanswered challenge.
pub(crate) fn answer(call: &Call<'_>, secret: &Secret, pending: &mut Option<Box<Challenge>>) -> Result<(), Refusal> {
    let reply = if call.header.code == ASK_FOR_NONCE {
        let binding = call.peer.outbox.lock().tls.as_ref().map(|session| session.binding()).transpose();
        let challenge = binding.and_then(|binding| Challenge::new(secret, binding));
        pending.insert(Box::new(challenge.map_err(|cause| Status::SYSTEM_ERROR.because(cause))?)).nonce
    } else {
        let proof = pending.take().and_then(|challenge| challenge.answer(call.body));
        let proof = proof.ok_or_else(|| Status::NO_PERMISSION.because(DIFFERS))?;
        call.peer.promote_to_node();
        proof
    };
    call.responder().answer(Ok(&reply[..]));
    Ok(())
}

impl Stream {
    /// The caller's part, in frames. Apache's servers give no nonce, and go on.
    pub(crate) async fn prove_in_frames(&self, cluster: &Cluster) -> io::Result<()> {
        let Some(secret) = cluster.secret() else { return Ok(()) };
        let Some(nonce) = self.ask_for_nonce().await? else { return self.require_listed(cluster, HAS_NONE) };
        let challenge = Challenge::new(secret, self.binding()?)?;
        self.request(PROVE, ASKING, &challenge.claim(&nonce)).await?;
        match self.reply().await? {
            Some(proof) if challenge.accepts(ANSWERER, &nonce, &proof) => Ok(()),
            _ => self.require_listed(cluster, DIFFERS),
        }
    }

    /// The caller's part, on a bare stream.
    pub async fn prove(&self, secret: &Secret, cluster: &Cluster) -> io::Result<()> {
        let nonce = self.read_array().await?;
        if nonce == NOTHING {
            return self.require_listed(cluster, HAS_NONE);
        }
        let challenge = Challenge::new(secret, self.binding()?)?;
        self.write(&challenge.claim(&nonce)).await?;
        let holds = challenge.accepts(ANSWERER, &nonce, &self.read_array::<32>().await?);
        if holds { Ok(()) } else { self.require_listed(cluster, DIFFERS) }
    }

    /// The answerer's part, on a bare stream. Says whether the caller knows the secret.
    pub async fn demand_proof(&self, cluster: &Cluster) -> io::Result<bool> {
        let Some(secret) = cluster.secret() else { return self.write(&NOTHING).await.map(|()| false) };
        let challenge = Challenge::new(secret, self.binding()?)?;
        self.write(&challenge.nonce).await?;
        let proof = challenge.answer(&self.read_array::<64>().await?);
        self.write(&proof.unwrap_or(NOTHING)).await?;
        Ok(proof.is_some())
    }

    fn require_listed(&self, cluster: &Cluster, otherwise: &str) -> io::Result<()> {
        match cluster.knows(self.address().ip()) {
            true => Ok(()),
            false => Err(io::Error::new(ErrorKind::PermissionDenied, otherwise)),
        }
    }

    /// Apache 4.9's name server never answers a code that it does not know, so a silent server is asked something that
    /// all answer. Sprocket's answer in order, which tells a slow one from that.
    async fn ask_for_nonce(&self) -> io::Result<Option<Vec<u8>>> {
        self.request(ASK_FOR_NONCE, ASKING, &()).await?;
        let mut reply = pin!(self.reply());
        if let Ok(nonce) = timeout(NUDGE_AFTER, &mut reply).await {
            return nonce;
        }
        self.request(GetRoute::CODE, NUDGING, &GetRoute { topic: "NO_SUCH_TOPIC", standard_json_only: false }).await?;
        let nonce = reply.await?;
        if nonce.is_some() {
            self.reply().await?;
        }
        Ok(nonce)
    }

    async fn request<'a>(&self, code: i32, opaque: i32, content: &impl Content<'a>) -> io::Result<()> {
        let mut request = Vec::new();
        Envelope::request(code, opaque).write(content, &mut request);
        self.write(&request).await
    }

    /// The next frame's body, if that is a successful reply in the exchange.
    async fn reply(&self) -> io::Result<Option<Vec<u8>>> {
        let prefix = self.read_array().await?;
        let length = u32::from_be_bytes(prefix) as usize;
        if length > MAX_REPLY_SIZE {
            return Err(io::Error::other("it does not speak RocketMQ's protocol"));
        }
        let (frame, mut header) = ([&prefix[..], &self.read_exactly(length).await?].concat(), Header::default());
        let body = take_frame(&mut &frame[..], &mut header).map_err(io::Error::other)?;
        if header.remark() == crate::server::TLS_ONLY {
            return Err(io::Error::new(ErrorKind::PermissionDenied, crate::server::TLS_ONLY));
        }
        Ok(body.filter(|_| header.opaque == ASKING && header.status() == Status::SUCCESS).map(<[u8]>::to_vec))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_proof_holds_once_for_one_secret_side_and_session() {
        let half = |secret, binding| Challenge::new(&Secret::new(secret), binding).unwrap();
        let (caller, answerer) = (half("ours", Some([1; 32])), half("ours", Some([1; 32])));
        let (nonce, claim) = (answerer.nonce, caller.claim(&answerer.nonce));
        assert_eq!(half("ours", Some([1; 32])).answer(&claim), None, "replayed");
        assert_eq!(Challenge { nonce, ..half("theirs", Some([1; 32])) }.answer(&claim), None);
        assert_eq!(Challenge { nonce, ..half("ours", Some([2; 32])) }.answer(&claim), None, "relayed");
        assert_eq!(Challenge { nonce, ..half("ours", None) }.answer(&claim), None, "relayed without TLS");
        assert!(!caller.accepts(ANSWERER, &caller.nonce, &caller.prove(CALLER, &caller.nonce)), "reflected");
        assert!(caller.accepts(ANSWERER, &nonce, &answerer.answer(&claim).unwrap()));
    }
}
