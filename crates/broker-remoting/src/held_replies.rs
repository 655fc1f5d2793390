//! The replies to writes, held until group commit has a verdict for their offsets.
//!
//! Nearly all are successes, so each is encoded as one while its request is at hand. A connection's replies then go
//! out in one write.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;
use sprocket_broker::{GroupCommit, Verdict, VerdictListener, Write};
use sprocket_protocol::frame::{Envelope, Header, take_frame};
use sprocket_protocol::{Content, LogOffset, Refusal, Status};
use sprocket_remoting::{Peer, Responder};

use crate::status::refusal;

/// What a slow disk or slave has made the buffers grow by, beyond this, is given back.
const MAX_IDLE_BYTES: usize = 256 << 10;

pub(crate) struct HeldReplies {
    commit: Arc<GroupCommit>,
    queue: Mutex<Queue>,
}

/// Oldest first. Each reply counts against its connection's limit, which bounds this.
#[derive(Default)]
struct Queue {
    replies: VecDeque<HeldReply>,
    /// Their frames, end to end, from `start` on.
    frames: Vec<u8>,
    start: usize,
}

struct HeldReply {
    peer: Arc<Peer>,
    offset: LogOffset,
    write: Write,
    length: usize,
}

impl HeldReplies {
    pub(crate) fn subscribe(commit: Arc<GroupCommit>) -> Arc<Self> {
        let held = Arc::new(Self { commit, queue: Mutex::default() });
        held.commit.subscribe(&held);
        held
    }

    /// Sends `reply` once the log has its verdict up to `offset`.
    pub(crate) fn hold<'a>(&self, responder: Responder, offset: LogOffset, write: Write, reply: &impl Content<'a>) {
        let mut queue = self.queue.lock();
        let before = queue.frames.len();
        let peer = responder.encode_for_later(reply, &mut queue.frames);
        // A one-way request has no reply.
        if let length @ 1.. = queue.frames.len() - before {
            queue.replies.push_back(HeldReply { peer, offset, write, length });
        }
        drop(queue);
        self.commit.request_verdict(write);
    }

    /// Sends `reply` once everything appended so far has its verdict.
    pub(crate) fn hold_for_change<'a>(&self, responder: Responder, reply: &impl Content<'a>) {
        self.hold(responder, self.commit.end(), Write::Change, reply);
    }
}

impl VerdictListener for HeldReplies {
    fn decided(&self, end: LogOffset, verdict: &Verdict) {
        let (Queue { replies, frames, start }, problem) = (&mut *self.queue.lock(), problem_of(verdict));
        while let Some(HeldReply { peer, write, mut length, .. }) = replies.pop_front_if(|reply| reply.offset <= end) {
            let is_alike = |next: &mut HeldReply| next.offset <= end && next.peer.id == peer.id && next.write == write;
            while let Some(next) = replies.pop_front_if(is_alike) {
                length += next.length;
            }
            let successes = &frames[*start..][..length];
            match (&problem, verdict) {
                (Some(failure), Verdict::Failed(_)) => {
                    peer.send_encoded(length, &with_status(&peer, successes, failure, false))
                }
                // Only producers have a status for "stored, but not as safely as promised". Other changes do hold.
                (Some(lack), _) if write == Write::Send => {
                    peer.send_encoded(length, &with_status(&peer, successes, lack, true))
                }
                _ => peer.send_encoded(length, successes),
            }
            *start += length;
        }
        if *start >= frames.len() / 2 {
            frames.drain(..std::mem::take(start));
        }
        if replies.is_empty() {
            frames.shrink_to(MAX_IDLE_BYTES);
            replies.shrink_to(MAX_IDLE_BYTES / size_of::<HeldReply>());
        }
    }
}

fn problem_of(verdict: &Verdict) -> Option<Refusal> {
    let (status, lack) = match verdict {
        Verdict::Committed => return None,
        Verdict::Failed(error) => return Some(refusal(error.clone())),
        Verdict::SyncTimedOut => (Status::FLUSH_DISK_TIMEOUT, "not synced within syncFlushTimeout"),
        Verdict::NoSlave => (Status::SLAVE_NOT_AVAILABLE, "no slave is connected and within haMaxGapNotInSync"),
        Verdict::SlaveTimedOut => (Status::FLUSH_SLAVE_TIMEOUT, "no slave had it within slaveTimeout"),
    };
    Some(status.because(format_args!("stored, but {lack}")))
}

/// The same replies with another status, and their content only if what they acknowledge `is_stored`.
#[cold]
fn with_status(peer: &Peer, mut frames: &[u8], Refusal { status, remark }: &Refusal, is_stored: bool) -> Vec<u8> {
    let (mut header, mut out) = (Header::default(), Vec::new());
    while let Ok(Some(body)) = take_frame(&mut frames, &mut header) {
        peer.note_refusal(*status);
        let envelope = Envelope::response_to(&header).with_status(*status, remark);
        if is_stored { envelope.write(&(&header, body), &mut out) } else { envelope.write(&(), &mut out) }
    }
    out
}
