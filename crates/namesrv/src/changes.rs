//! Changes that are saved before they take effect: one at a time, in the order they came, off the network thread.

use std::sync::Arc;

use parking_lot::Mutex;
use sprocket_protocol::{Refusal, Status};
use sprocket_remoting::{Call, Responder};
use sprocket_settings::{NamesrvSettings, SaveError, Settings, Sources, UpdateError};
use tokio::sync::mpsc;
use tokio::task::JoinHandle;

use crate::values::Values;

const MAX_WAITING: usize = 128;
const MAX_CHANGE_SIZE: usize = 1 << 20;

/// What operators have set. Only the [`Saver`] changes it.
pub(crate) struct Configuration {
    pub(crate) settings: NamesrvSettings,
    pub(crate) sources: Sources,
    pub(crate) values: Values,
}

pub(crate) enum Change {
    Put { namespace: String, key: String, value: String },
    Delete { namespace: String, key: String },
    Settings { properties: Vec<u8> },
}

impl Change {
    fn size(&self) -> usize {
        match self {
            Self::Put { namespace, key, value } => namespace.len() + key.len() + value.len(),
            Self::Delete { namespace, key } => namespace.len() + key.len(),
            Self::Settings { properties } => properties.len(),
        }
    }
}

pub(crate) struct Changes(mpsc::Sender<(Change, Responder)>);

impl Changes {
    /// Queues a change, whose outcome will be the answer to `call`.
    pub(crate) fn submit(&self, change: Change, call: &Call<'_>) -> Result<(), Refusal> {
        let size = change.size();
        if size > MAX_CHANGE_SIZE {
            return Err(Status::INVALID_PARAMETER.because(format_args!("a change of {size} bytes is over 1 MiB")));
        }
        let busy = |_| Status::SYSTEM_BUSY.because("too many changes are waiting for the disk; try again");
        self.0.try_send((change, call.responder().tracked(size))).map_err(busy)
    }
}

pub(crate) struct Saver {
    configuration: Arc<Mutex<Configuration>>,
}

impl Saver {
    /// The task ends when [`Changes`] has been dropped and its queue is empty.
    pub(crate) fn start(configuration: Arc<Mutex<Configuration>>) -> (Changes, JoinHandle<()>) {
        let (sender, mut queue) = mpsc::channel::<(Change, Responder)>(MAX_WAITING);
        let saver = Arc::new(Self { configuration });
        let task = tokio::spawn(async move {
            while let Some((change, responder)) = queue.recv().await {
                let saver = saver.clone();
                let outcome = tokio::task::spawn_blocking(move || saver.apply(change)).await;
                responder.answer(outcome.unwrap_or_else(|cause| Err(Status::SYSTEM_ERROR.because(cause))));
            }
        });
        (Changes(sender), task)
    }

    fn apply(&self, change: Change) -> Result<(), Refusal> {
        match change {
            Change::Put { namespace, key, value } => self.change_values(|values| values.put(namespace, key, value)),
            Change::Delete { namespace, key } => self.change_values(|values| values.delete(&namespace, &key)),
            Change::Settings { properties } => self.change_settings(&properties),
        }
    }

    fn change_values(&self, edit: impl FnOnce(&mut Values)) -> Result<(), Refusal> {
        let present = self.configuration.lock();
        let (mut values, path) = (present.values.clone(), present.settings.kv_config_path.clone());
        edit(&mut values);
        if values == present.values {
            return Ok(());
        }
        drop(present);
        values.save(&path).map_err(|cause| not_saved(SaveError { path, cause }))?;
        self.configuration.lock().values = values;
        Ok(())
    }

    fn change_settings(&self, properties: &[u8]) -> Result<(), Refusal> {
        let present = self.configuration.lock().settings.clone();
        let mut sources = self.configuration.lock().sources.clone();
        let (settings, changes) = present.updated(properties).map_err(|error| match error {
            UpdateError::Protected { .. } | UpdateError::NoEffect { .. } => Status::NO_PERMISSION.because(error),
            UpdateError::UnknownKey { .. } | UpdateError::BadValue(_) => Status::SYSTEM_ERROR.because(error),
        })?;
        sources.save(&changes).map_err(not_saved)?;
        let configuration = &mut *self.configuration.lock();
        (configuration.settings, configuration.sources) = (settings, sources);
        Ok(())
    }
}

fn not_saved(error: SaveError) -> Refusal {
    tracing::error!("{error}");
    Status::SYSTEM_ERROR.because(error)
}
