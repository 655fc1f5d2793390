//! Saving the plan of a take-over, and carrying it out.

use std::path::Path;

use sprocket_protocol::Millis;
use sprocket_protocol::names::DELAY_TOPIC;
use sprocket_store::Result;
use sprocket_store::disk::IfMissing;
use sprocket_store::internals::Adoption;
use sprocket_store::internals::files::Owner;
use sprocket_store::internals::tables::TransactionOffsets;

use super::apache_store::{ApacheStore, EXTENSIONS};
use super::plan::Plan;
use super::pop::ORDER_FILE;
use crate::Error;

impl ApacheStore<'_> {
    pub(super) fn take_over(&self, owner: Owner, now: Millis) -> Result<(), Error> {
        let saved = if owner == Owner::TakingOver { self.saved_plan()? } else { None };
        let plan = saved.map_or_else(|| self.begin(owner, now), Ok)?;
        let Plan { from, end, ref damage, ref queues, ref index, ref state, .. } = plan;
        self.store.adopt_files(&Adoption { from, end, damage, queues, index, state }, now)?;
        if !self.store.is_leading() {
            // A slave appends nothing, so the rest waits until it is made a master.
            self.store.checkpoint_as_mirror()?;
            return Ok(self.finish(Owner::Mirror)?);
        }
        self.adopt_pending_work(plan.transactions, now)?;
        // Apache would take it to be current.
        let order_file = self.layout.exports.join(ORDER_FILE);
        [order_file.with_added_extension("bak"), order_file].iter().try_for_each(|path| self.files.remove(path))?;
        self.finish(Owner::Sprocket)?;
        Ok(self.store.export_timers()?)
    }

    fn saved_plan(&self) -> Result<Option<Plan>> {
        Ok(self.files.load::<Plan>(&self.layout.takeover_plan)?.filter(|plan| plan.geometry == self.config.geometry))
    }

    fn begin(&self, owner: Owner, now: Millis) -> Result<Plan, Error> {
        let (plan, unreadable) = self.make_plan()?;
        self.sync_apache_files()?;
        self.store.reset_own_files(owner)?;
        unreadable.iter().try_for_each(|path| self.set_aside_copy(path, now))?;
        self.files.save(&self.layout.takeover_plan, &plan)?;
        self.store.set_owner(Owner::TakingOver)?;
        Ok(plan)
    }

    fn adopt_pending_work(&self, transactions: TransactionOffsets, now: Millis) -> Result<()> {
        self.store.clamp_offsets();
        self.keep_destinations_of_delays()?;
        let settled_halves = self.find_halves(transactions)?;
        self.store.begin_first_term(now)?;
        settled_halves.into_iter().try_for_each(|half| self.store.append_decision(half, now))?;
        let timers = self.adopt_timers(now)?;
        self.store.checkpoint_as_master(now)?;

        let (root, state) = (self.layout.root.display(), self.store.state());
        let (topics, groups, halves) = (state.topics.len(), state.groups.len(), state.halves.len());
        tracing::info!(
            topics,
            groups,
            timers,
            undecided = halves,
            popped = state.leases.pending(),
            "took {root} over from Apache RocketMQ"
        );
        Ok(())
    }

    fn finish(&self, owner: Owner) -> Result<()> {
        self.files.remove(&self.layout.root.join(EXTENSIONS))?;
        self.store.set_owner(owner)?;
        self.files.remove(&self.layout.takeover_plan)
    }

    fn keep_destinations_of_delays(&self) -> Result<()> {
        let ranges = self.store.queue_ranges();
        for &queue in ranges.get(DELAY_TOPIC).into_iter().flat_map(|queues| queues.keys()) {
            let next = self.store.state().delays.get(&queue).copied().unwrap_or_default();
            self.each_message(DELAY_TOPIC, queue, next, |record| self.keep_destination(record))?;
        }
        Ok(())
    }

    /// A killed broker leaves its last writes in the page cache, and the plan takes them to be on the disk.
    fn sync_apache_files(&self) -> Result<()> {
        let layout = &self.layout;
        for directory in [&layout.log, &layout.queues, &layout.index, &layout.exports] {
            if self.has_entries(directory)? && !self.files.sync_volume(directory)? {
                self.sync_tree(directory)?;
            }
        }
        Ok(())
    }

    fn sync_tree(&self, path: &Path) -> Result<()> {
        match self.files.list(path) {
            Err(error) if error.is_not_a_directory() => self.files.open(path, IfMissing::Fail)?.sync(),
            names => {
                names?.iter().try_for_each(|name| self.sync_tree(&path.join(name)))?;
                self.files.sync_directory(path)
            }
        }
    }

    fn set_aside_copy(&self, path: &Path, now: Millis) -> Result<()> {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let copy = self.layout.set_aside.join(format!("{name}-{now}"));
        self.files.create_directories(&self.layout.set_aside)?;
        self.files.replace(&copy, &self.files.read(path)?.unwrap_or_default())?;
        tracing::warn!("{} cannot be read, and is set aside as {}", path.display(), copy.display());
        Ok(())
    }
}
