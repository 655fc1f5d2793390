//! The sends that a thread has checked and encoded, and will append together.

use std::net::SocketAddr;
use std::ops::Range;

use sprocket_protocol::properties::PropertiesBuf;
use sprocket_settings::BrokerSettings;
use sprocket_store::Stage;

use crate::error::Error;
use crate::produce::message::Receipt;

const KEPT_SENDS: usize = 1024;

/// Hears what became of each send, in their order. `C` tells their callers apart.
pub(crate) trait Outcomes<C> {
    fn appended(&mut self, caller: C, receipt: Receipt<'_>);

    fn refused(&mut self, caller: C, error: Error);
}

pub(crate) struct StagedSends<C> {
    /// It has one group for each of `sends`.
    pub(super) stage: Stage,
    pub(super) sends: Vec<StagedSend<C>>,
    unique_keys: String,
    /// Where a send's properties are put together.
    pub(super) properties: PropertiesBuf,
}

pub(super) struct StagedSend<C> {
    pub(super) caller: C,
    pub(super) queue: u32,
    pub(super) stored_on: SocketAddr,
    pub(super) messages: usize,
    pub(super) body_size: usize,
    pub(super) unique_key: Option<Range<usize>>,
}

impl<C> Default for StagedSends<C> {
    fn default() -> Self {
        let (stage, sends, unique_keys, properties) = Default::default();
        Self { stage, sends, unique_keys, properties }
    }
}

impl<C> StagedSends<C> {
    pub(crate) fn refuse_all(&mut self, error: Error, outcomes: &mut impl Outcomes<C>) {
        self.sends.drain(..).for_each(|send| outcomes.refused(send.caller, error.clone()));
        self.stage.clear();
        self.unique_keys.clear();
    }

    /// Keeps a copy for the receipt, and says where.
    #[inline]
    pub(super) fn keep_unique_key(&mut self, key: &str) -> Range<usize> {
        self.unique_keys.push_str(key);
        self.unique_keys.len() - key.len()..self.unique_keys.len()
    }

    /// Once the stage is appended.
    pub(super) fn report(&mut self, settings: &BrokerSettings, outcomes: &mut impl Outcomes<C>) {
        let mut sends = self.sends.drain(..);
        self.stage.drain(|placed| {
            let StagedSend { caller, queue, stored_on, unique_key, .. } = sends.next().expect("each group is a send");
            let unique_key = unique_key.map(|range| &self.unique_keys[range]);
            match placed {
                Ok(placed) => outcomes.appended(caller, Receipt::new(placed, stored_on, queue, unique_key, settings)),
                Err(error) => outcomes.refused(caller, error.into()),
            }
        });
        drop(sends);
        self.sends.shrink_to(KEPT_SENDS);
        self.unique_keys.clear();
    }
}
