//! Sending the log. Nothing is queued for a slave: it has a place in the log, and TCP holds it back.

use std::cell::Cell;
use std::convert::Infallible;

use sprocket_protocol::LogOffset;
use tokio::time::{Instant, timeout_at};

use crate::error::ConnectionError;
use crate::replica::ReplicaTask;
use crate::stream::{FrameHeader, Protocol, WireReader};
use crate::{Host, Net, Wire};

impl<N: Net, H: Host> ReplicaTask<'_, N, H> {
    /// Ships from `from` on until the connection ends, and passes on each acknowledgement of something that was sent.
    pub(crate) async fn ship<W: Wire>(
        &self,
        mut reader: WireReader<'_, W>,
        protocol: Protocol,
        from: LogOffset,
        on_ack: impl Fn(LogOffset) -> Result<(), ConnectionError>,
    ) -> Result<Infallible, ConnectionError> {
        let (wire, sent) = (reader.wire, Cell::new(from));
        let take_acks = async {
            loop {
                match reader.newest_offset().await? {
                    acked if acked <= sent.get() => on_ack(acked)?,
                    acked => {
                        let sent = sent.get();
                        return Err(ConnectionError::Transient(format!(
                            "it reports offset {acked}, but was sent only {sent}"
                        )));
                    }
                }
            }
        };
        tokio::select! {
            biased;
            ended = take_acks => ended,
            Err(error) = self.send_frames(wire, protocol, &sent) => {
                // It may have been the disk that failed, and not the connection.
                let length = protocol.stream_settings(&self.replica.config).frame_size as u64;
                let last = LogOffset(sent.get().0.saturating_sub(length)).max(from)..sent.get() + 1;
                self.on_store(move |store| store.check_log(last)).await?;
                Err(error)
            }
        }
    }

    async fn send_frames(
        &self,
        wire: &impl Wire,
        protocol: Protocol,
        sent: &Cell<LogOffset>,
    ) -> Result<Infallible, ConnectionError> {
        let (replica, stream_settings) = (self.replica, protocol.stream_settings(&self.replica.config));
        let (mut header, mut heartbeat_at) = (Vec::new(), Instant::now());
        loop {
            let has_grown = replica.has_grown.notified();
            let (offset, behind) = (sent.get(), replica.store.marks().written - sent.get());
            if behind == 0 && timeout_at(heartbeat_at, has_grown).await.is_ok() {
                continue;
            }
            let slice =
                (behind > 0).then(|| replica.store.log_slice(offset, stream_settings.frame_size)).transpose()?;
            let length = slice.as_ref().map_or(0, |slice| slice.length);
            if let Some(cold) = slice.clone().filter(|slice| behind > length as u64 && !slice.seems_cached()) {
                // `sendfile` would wait for the disk on this thread, and the other slaves with it.
                self.host.blocking(move || cold.append_to(&mut Vec::new())).await?;
            }

            sent.set(offset + length as u64);
            let committed = {
                let mut state = replica.state.lock();
                state.shipped = state.shipped.max(sent.get());
                replica.commit(&mut state).unwrap_or_default()
            };
            header.clear();
            protocol.encode(FrameHeader { offset, length, committed }, &mut header);
            match slice {
                Some(slice) => wire.write_log(&header, &slice).await?,
                None => wire.write(&header).await?,
            }
            heartbeat_at = Instant::now() + stream_settings.heartbeat;
            if behind > length as u64 {
                tokio::task::yield_now().await;
            }
        }
    }
}
