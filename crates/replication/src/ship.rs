//! Sending the log. Nothing is queued for a slave: it has a place in the log, and TCP holds it back.

use std::cell::Cell;
use std::convert::Infallible;

use sprocket_protocol::LogOffset;
use tokio::time::{Instant, timeout_at};

use crate::error::Trouble;
use crate::replica::Running;
use crate::stream::{Dialect, FrameHeader, Inbox};
use crate::{Host, Net, Wire};

impl<N: Net, H: Host> Running<'_, N, H> {
    /// Ships from `from` on until the connection ends, and passes on each acknowledgement of something that was sent.
    pub(crate) async fn ship<W: Wire>(
        &self,
        mut inbox: Inbox<'_, W>,
        dialect: Dialect,
        from: LogOffset,
        on_ack: impl Fn(LogOffset) -> Result<(), Trouble>,
    ) -> Result<Infallible, Trouble> {
        let (wire, sent) = (inbox.wire, Cell::new(from));
        let take_acks = async {
            loop {
                match inbox.newest_offset().await? {
                    acked if acked <= sent.get() => on_ack(acked)?,
                    acked => {
                        let sent = sent.get();
                        return Err(Trouble::Passing(format!("it reports offset {acked}, but was sent only {sent}")));
                    }
                }
            }
        };
        tokio::select! {
            biased;
            ended = take_acks => ended,
            Err(trouble) = self.send_frames(wire, dialect, &sent) => {
                // It may have been the disk that failed, and not the connection.
                let length = dialect.pace(&self.replica.config).frame_size as u64;
                let last = LogOffset(sent.get().0.saturating_sub(length)).max(from)..sent.get() + 1;
                self.on_store(move |store| store.check_log(last)).await?;
                Err(trouble)
            }
        }
    }

    async fn send_frames(
        &self,
        wire: &impl Wire,
        dialect: Dialect,
        sent: &Cell<LogOffset>,
    ) -> Result<Infallible, Trouble> {
        let (replica, pace) = (self.replica, dialect.pace(&self.replica.config));
        let (mut header, mut heartbeat_at) = (Vec::new(), Instant::now());
        loop {
            let has_grown = replica.has_grown.notified();
            let (offset, behind) = (sent.get(), replica.store.marks().written - sent.get());
            if behind == 0 && timeout_at(heartbeat_at, has_grown).await.is_ok() {
                continue;
            }
            let stretch = (behind > 0).then(|| replica.store.stretch(offset, pace.frame_size)).transpose()?;
            let length = stretch.as_ref().map_or(0, |stretch| stretch.length);
            if let Some(cold) = stretch.clone().filter(|stretch| behind > length as u64 && !stretch.seems_cached()) {
                // `sendfile` would wait for the disk on this thread, and the other slaves with it.
                self.host.blocking(move || cold.append_to(&mut Vec::new())).await?;
            }

            sent.set(offset + length as u64);
            let committed = {
                let mut office = replica.office.lock();
                office.shipped = office.shipped.max(sent.get());
                replica.commit(&mut office).unwrap_or_default()
            };
            header.clear();
            dialect.encode(FrameHeader { offset, length, committed }, &mut header);
            match stretch {
                Some(stretch) => wire.write_log(&header, &stretch).await?,
                None => wire.write(&header).await?,
            }
            heartbeat_at = Instant::now() + pace.heartbeat;
            if behind > length as u64 {
                tokio::task::yield_now().await;
            }
        }
    }
}
