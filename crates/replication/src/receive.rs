//! Taking the log in. Only whole records that pass their checks are written, and only those are acknowledged.

use sprocket_protocol::LogOffset;
use sprocket_store::Error;
use tokio::time::Instant;

use crate::error::ConnectionError;
use crate::frame_reader::{FrameReader, READ_SIZE};
use crate::replica::ReplicaTask;
use crate::stream::{SPROCKET_STREAM, write_offset};
use crate::{Host, Net, Wire};

impl<N: Net, H: Host> ReplicaTask<'_, N, H> {
    /// Stores what comes until the log ends at `until`. Safe to cancel.
    pub(crate) async fn receive<W: Wire>(
        &self,
        mut frames: FrameReader<'_, W>,
        until: LogOffset,
    ) -> Result<(), ConnectionError> {
        let (store, config) = (&self.replica.store, &self.replica.config);
        let (mut acked_at, had_missed_records) = (Instant::now(), store.has_missed_records());
        let _copying = self.repairer.copying.clone();
        loop {
            let taken = store.copy(&frames.pending)?;
            frames.pending.drain(..taken);
            frames.pending.shrink_to(4 * READ_SIZE);
            let marks = store.marks();
            if config.syncs && marks.synced < marks.written {
                self.on_store(|store| store.sync()).await?;
            }
            // Before the acknowledgement, so that what a synchronous master has confirmed can be read here.
            store.publish(if config.mode.election().is_some() { frames.committed } else { marks.written });
            if store.marks().visible > marks.visible {
                self.host.progressed();
            }
            if taken > 0 || acked_at.elapsed() >= SPROCKET_STREAM.heartbeat / 2 {
                write_offset(frames.reader.wire, marks.written).await?;
                acked_at = Instant::now();
                self.replica.state.lock().master.iter_mut().for_each(|link| link.note(marks.written, acked_at));
            }
            if marks.written >= until {
                return Ok(());
            }
            if frames.is_at_record_end && !frames.pending.is_empty() {
                let cause = "it reaches beyond the log's end".into();
                return Err(Error::BadCopy { offset: marks.written, cause }.into());
            }
            if !had_missed_records && store.has_missed_records() {
                return Err(ConnectionError::Transient(
                    "records are lost that this log never had, so it needs the state".into(),
                ));
            }
            frames.read().await?;
        }
    }
}
