//! The trait through which a member keeps things, and the file behind it.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::path::Path;
use std::pin::Pin;
use std::sync::Arc;

use redb::{Database, ReadableTable, TableDefinition};

pub type Records = BTreeMap<String, Vec<u8>>;
pub type Saving = Pin<Box<dyn Future<Output = io::Result<()>> + Send>>;

/// A member keeps everything in memory, and reads this only when it starts.
pub trait Storage: Send + Sync + 'static {
    fn load(&self) -> io::Result<Records>;

    /// Makes all of the changes durable, or none. `None` deletes a record.
    fn save(&self, changes: Vec<(String, Option<Vec<u8>>)>) -> Saving;
}

const TABLE: TableDefinition<&str, &[u8]> = TableDefinition::new("raft");
const CACHE_SIZE: usize = 256 << 10;

pub(crate) struct DatabaseFile(Arc<Database>);

impl DatabaseFile {
    pub(crate) fn open(path: &Path) -> io::Result<Self> {
        let path = std::path::absolute(path)?;
        let new_directories = path.ancestors().skip(1).take_while(|directory| !directory.exists()).count();
        path.parent().map(fs::create_dir_all).transpose()?;
        let database = Database::builder().set_cache_size(CACHE_SIZE).set_check_integrity_on_open(true).create(&path);
        let database = database.map_err(io::Error::other)?;
        for directory in path.ancestors().skip(1).take(new_directories + 1) {
            File::open(directory)?.sync_all()?;
        }
        Ok(Self(Arc::new(database)))
    }
}

impl Storage for DatabaseFile {
    fn load(&self) -> io::Result<Records> {
        let load = || -> Result<Records, redb::Error> {
            // Only a writer finds a table in a new file.
            let transaction = self.0.begin_write()?;
            let table = transaction.open_table(TABLE)?;
            table.iter()?.map(|row| Ok(row.map(|(key, value)| (key.value().into(), value.value().into()))?)).collect()
        };
        load().map_err(io::Error::other)
    }

    fn save(&self, changes: Vec<(String, Option<Vec<u8>>)>) -> Saving {
        let database = self.0.clone();
        let save = move || -> Result<(), redb::Error> {
            let transaction = database.begin_write()?;
            let mut table = transaction.open_table(TABLE)?;
            for (key, value) in &changes {
                match value {
                    Some(value) => table.insert(key.as_str(), value.as_slice())?,
                    None => table.remove(key.as_str())?,
                };
            }
            drop(table);
            Ok(transaction.commit()?)
        };
        Box::pin(async { tokio::task::spawn_blocking(save).await?.map_err(io::Error::other) })
    }
}
