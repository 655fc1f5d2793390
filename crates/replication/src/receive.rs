//! Taking the log in. Only whole records that pass their checks are written, and only those are acknowledged.

use sprocket_protocol::LogOffset;
use sprocket_store::Error;
use tokio::time::Instant;

use crate::error::Trouble;
use crate::inflow::{Inflow, READ_SIZE};
use crate::replica::Running;
use crate::stream::{OWN_PACE, write_offset};
use crate::{Host, Net, Wire};

impl<N: Net, H: Host> Running<'_, N, H> {
    /// Stores what comes until the log ends at `until`. Safe to cancel.
    pub(crate) async fn receive<W: Wire>(&self, mut inflow: Inflow<'_, W>, until: LogOffset) -> Result<(), Trouble> {
        let (store, config) = (&self.replica.store, &self.replica.config);
        let (mut acked_at, had_missed_records) = (Instant::now(), store.has_missed_records());
        let _copying = self.repairer.copying.clone();
        loop {
            let taken = store.copy(&inflow.pending)?;
            inflow.pending.drain(..taken);
            inflow.pending.shrink_to(4 * READ_SIZE);
            let marks = store.marks();
            if config.syncs && marks.synced < marks.written {
                self.on_store(|store| store.sync()).await?;
            }
            // Before the acknowledgement, so that what a synchronous master has confirmed can be read here.
            store.publish(if config.mode.election().is_some() { inflow.committed } else { marks.written });
            if store.marks().visible > marks.visible {
                self.host.progressed();
            }
            if taken > 0 || acked_at.elapsed() >= OWN_PACE.heartbeat / 2 {
                write_offset(inflow.inbox.wire, marks.written).await?;
                acked_at = Instant::now();
                self.replica.office.lock().master.iter_mut().for_each(|link| link.note(marks.written, acked_at));
            }
            if marks.written >= until {
                return Ok(());
            }
            if inflow.is_level && !inflow.pending.is_empty() {
                let cause = "it reaches beyond the log's end".into();
                return Err(Error::BadCopy { offset: marks.written, cause }.into());
            }
            if !had_missed_records && store.has_missed_records() {
                return Err(Trouble::Passing("records are lost that this log never had, so it needs the state".into()));
            }
            inflow.read().await?;
        }
    }
}
