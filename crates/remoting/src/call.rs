//! An incoming request, and the ways to answer it.

use std::sync::Arc;

use bytes::Bytes;
use sprocket_net::{FramePermit, MAX_SMALL_REPLY, Reservation};
use sprocket_protocol::frame::{Envelope, Header, MAX_FRAME_SIZE};
use sprocket_protocol::{Content, Refusal, Request, Status};

use crate::{InFlight, Peer, ZeroCopy};

/// Making room for this at once spares a reply several steps of growth.
const USUAL_HEADER_SIZE: usize = 384;

/// What a connection's requests are handed to. It runs on a network thread, so it must not block.
pub trait Service: Send + Sync + 'static {
    /// Answers the request, or takes a [`Responder`] to answer later. An error is sent as the answer.
    fn handle(&self, call: &Call<'_>) -> Result<(), Refusal>;

    /// Called once for each connection, after its last request.
    fn disconnected(&self, _peer: &Peer) {}

    /// Asks whether the connection may go to network thread `to` now. If so, that thread's service gets its next request.
    fn let_go(&self, _peer: &Peer, _to: usize) -> bool {
        true
    }

    /// Called for each request that is refused, on the thread that refuses it.
    fn refused(&self, _status: Status) {}
}

/// Serves nothing.
impl Service for () {
    fn handle(&self, call: &Call<'_>) -> Result<(), Refusal> {
        Err(call.unsupported())
    }
}

/// A request, borrowed from the read buffer.
pub struct Call<'a> {
    pub peer: &'a Arc<Peer>,
    pub header: &'a Header,
    pub body: &'a [u8],
    pub(crate) frame_permit: Option<FramePermit>,
}

impl<'a> Call<'a> {
    pub fn read<R: Content<'a>>(&self) -> Result<R, Refusal> {
        Ok(R::read(self.header, self.body)?)
    }

    /// Reads the request and answers with what `handler` makes of it.
    pub fn serve<R: Request<'a>>(&self, handler: impl FnOnce(R) -> Result<R::Reply, Refusal>) -> Result<(), Refusal> {
        let reply = handler(self.read()?)?;
        self.responder().answer(Ok(reply));
        Ok(())
    }

    pub fn responder(&self) -> Responder {
        let envelope = (!self.header.is_one_way()).then(|| Envelope::response_to(self.header));
        Responder { peer: self.peer.clone(), envelope, in_flight: None, reservation: None }
    }

    /// A copy of the request to handle on another thread or task.
    pub fn defer(&self) -> Deferred {
        Deferred { frame_permit: self.frame_permit.clone(), ..self.copy(self.peer.track_in_flight(self.size())) }
    }

    /// The same for a request that waits for some peer's answer, and holds `extra` bytes meanwhile. That answer may
    /// have to come in on this very connection, so too many of these are refused, where others would stop its reading.
    pub fn defer_for_relay(&self, extra: usize) -> Result<Deferred, Refusal> {
        let busy = || Status::SYSTEM_BUSY.because("too many requests of this connection are waiting for other clients");
        let size = self.size() + extra;
        let in_flight = self.peer.track_relay(size).ok_or_else(busy)?;
        // It is on its way out, and must not keep other requests from arriving.
        let reservation =
            (size > MAX_SMALL_REPLY).then(|| self.peer.all_unsent.reserve(size).ok_or_else(no_memory)).transpose()?;
        Ok(Deferred { _reservation: reservation, ..self.copy(in_flight) })
    }

    pub fn unsupported(&self) -> Refusal {
        Status::REQUEST_CODE_NOT_SUPPORTED.because(format_args!("request code {} is not supported", self.header.code))
    }

    fn size(&self) -> usize {
        // With this, a connection's limit bounds the number of its requests too, however small they are.
        const OVERHEAD: usize = 16 << 10;
        OVERHEAD + self.header.size() + self.body.len()
    }

    fn copy(&self, in_flight: InFlight) -> Deferred {
        Deferred {
            peer: self.peer.clone(),
            header: self.header.clone(),
            body: self.body.to_vec(),
            _in_flight: in_flight,
            _reservation: None,
            frame_permit: None,
        }
    }
}

/// A request that has left the read buffer. It counts against its connection's limit until it is dropped.
pub struct Deferred {
    peer: Arc<Peer>,
    header: Header,
    body: Vec<u8>,
    _in_flight: InFlight,
    _reservation: Option<Reservation>,
    frame_permit: Option<FramePermit>,
}

impl Deferred {
    pub fn call(&self) -> Call<'_> {
        Call { peer: &self.peer, header: &self.header, body: &self.body, frame_permit: self.frame_permit.clone() }
    }

    /// Does with a handler's result what the connection does with that of [`Service::handle`].
    pub fn finish(&self, handled: Result<(), Refusal>) {
        if let Err(refusal) = handled {
            self.call().responder().refuse(&refusal);
        }
    }
}

/// The means to answer one request, from any thread. For a one-way request it sends nothing.
#[must_use]
pub struct Responder {
    peer: Arc<Peer>,
    envelope: Option<Envelope<'static>>,
    in_flight: Option<InFlight>,
    reservation: Option<Reservation>,
}

impl Responder {
    pub fn peer(&self) -> &Arc<Peer> {
        &self.peer
    }

    /// Counts this request against its connection's limit until it is answered, which bounds the work in flight.
    pub fn tracked(mut self, bytes: usize) -> Self {
        self.in_flight = Some(self.peer.track_in_flight(bytes));
        self
    }

    /// Sets memory aside for a reply of this size, and says whether there was any. A large reply that finds no memory when
    /// it is given is replaced by a refusal.
    pub fn reserve(&mut self, bytes: usize) -> bool {
        if bytes <= MAX_SMALL_REPLY {
            self.reservation = None;
            return true;
        }
        self.reservation = self
            .reservation
            .take()
            .filter(|reservation| reservation.bytes >= bytes)
            .or_else(|| self.peer.all_unsent.reserve(bytes));
        self.reservation.is_some()
    }

    /// Whether it is worth finding out a reply's size, and reserving that, before the reply is made.
    pub fn is_memory_scarce(&self) -> bool {
        self.peer.all_unsent.is_half_full()
    }

    /// As [`Self::reserve`], but waits for its turn.
    pub async fn wait_to_reserve(&mut self, bytes: usize) {
        self.reservation = Some(self.peer.all_unsent.wait_to_reserve(bytes).await);
    }

    /// Encodes a successful reply into `out`, for [`Peer::send_encoded`] to send later. Till then it counts as unsent.
    pub fn encode_for_later<'a>(self, reply: &impl Content<'a>, out: &mut Vec<u8>) -> Arc<Peer> {
        if let Some(envelope) = self.envelope {
            let start = out.len();
            envelope.write(reply, out);
            self.peer.outbox.lock().owed += out.len() - start;
        }
        self.peer
    }

    pub fn answer<'a>(self, result: Result<impl Content<'a>, Refusal>) {
        match result {
            Ok(reply) => self.answer_with(Status::SUCCESS, "", &reply, Vec::new()),
            Err(refusal) => self.refuse(&refusal),
        }
    }

    pub fn refuse(self, refusal: &Refusal) {
        self.peer.note_refusal(refusal.status);
        self.answer_with(refusal.status, &refusal.remark, &(), Vec::new());
    }

    /// Answers with any status. `chunks` follow the reply's own body, and are not copied.
    pub fn answer_with<'a>(self, status: Status, remark: &str, reply: &impl Content<'a>, chunks: Vec<Bytes>) {
        self.answer_zero_copy(status, remark, reply, chunks, |_| None);
    }

    /// The same for chunks of which some can be sent more cheaply than from memory.
    pub fn answer_zero_copy<'a>(
        self,
        status: Status,
        remark: &str,
        reply: &impl Content<'a>,
        chunks: Vec<Bytes>,
        zero_copy_for: impl Fn(&[u8]) -> Option<ZeroCopy>,
    ) {
        let Some(envelope) = self.envelope else { return };
        self.peer.send(|outbox| {
            let (start, chunk_bytes) = (outbox.tail.len(), chunks.iter().map(Bytes::len).sum());
            outbox.tail.reserve(USUAL_HEADER_SIZE);
            envelope.with_status(status, remark).write_start(reply, chunk_bytes, &mut outbox.tail);
            let size = outbox.tail.len() - start + chunk_bytes;
            let reservation = self.reservation.filter(|reservation| reservation.bytes >= size);
            let reservation = match size {
                ..=MAX_SMALL_REPLY => Ok(None),
                _ if size <= MAX_FRAME_SIZE => {
                    reservation.or_else(|| self.peer.all_unsent.reserve(size)).map(Some).ok_or_else(no_memory)
                }
                // Sending it would only make the client drop the connection.
                _ => Err(Status::SYSTEM_ERROR.because(format_args!(
                    "the reply takes {size} bytes, but a frame holds at most 16 MiB; ask for less"
                ))),
            };
            match reservation {
                Ok(reservation) => {
                    for chunk in chunks {
                        let zero_copy = zero_copy_for(&chunk);
                        outbox.push(chunk, zero_copy);
                    }
                    if reservation.is_some() {
                        outbox.count_unsent();
                    }
                }
                Err(refusal) => {
                    outbox.cut_tail(start);
                    envelope.with_status(refusal.status, &refusal.remark).write(&(), &mut outbox.tail);
                }
            }
        });
    }
}

fn no_memory() -> Refusal {
    Status::SYSTEM_BUSY.because("128 MiB of replies are waiting for clients that read slowly; try again")
}
