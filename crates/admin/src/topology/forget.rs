//! Taking retired brokers off every list that makes them show as down.

use sprocket_protocol::bodies::Retirement;
use sprocket_protocol::requests::ForgetSlave;

use super::{Replica, Role};
use crate::{AdminError, Cluster, Result};

impl Cluster {
    /// The replicas that [`Self::forget`] would forget: all of a replica set, or the one with this id or address.
    pub async fn plan_forget(&self, name: &str, replica: Option<&str>) -> Result<Vec<Replica>> {
        self.require_admin()?;
        let found = self.topology().await.replica_sets.into_iter().find(|replica_set| replica_set.name == name);
        let mut chosen = found.ok_or_else(|| AdminError::not_found("broker", name))?.replicas;
        if let Some(wanted) = replica {
            let is_named = |it: &Replica| it.replica.or(it.id).is_some_and(|id| wanted.parse() == Ok(id));
            chosen.retain(|it| is_named(it) || it.address.as_deref() == Some(wanted));
        }
        match (chosen.iter().find(|it| it.is_registered), chosen.first()) {
            (Some(running), _) => Err(AdminError::unfit(format!("broker {running} is registered; stop it first"))),
            (_, None) => Err(AdminError::not_found("replica", replica.unwrap_or_default())),
            (_, Some(master @ Replica { role: Role::Master, replica: None, .. })) if self.replicas(name).is_ok() => {
                Err(AdminError::unfit(format!("{master} still has slaves; promote one of them, or stop them all")))
            }
            _ => Ok(chosen),
        }
    }

    /// Has the controller, the master and this process forget stopped replicas, and returns them.
    pub async fn forget(&self, name: &str, replica: Option<&str>) -> Result<Vec<Replica>> {
        let chosen = self.plan_forget(name, replica).await?;
        let one = chosen.first().filter(|_| replica.is_some());
        if chosen.iter().any(|replica| replica.replica.is_some()) {
            let controller = self.controller().await;
            let controller = controller.ok_or_else(|| AdminError::unfit("the controller cannot be found"))?;
            let retirement = Retirement { group: name.into(), replica: one.and_then(|one| one.replica) };
            controller.forget(&retirement).await.map_err(|error| AdminError::unfit(error.to_string()))?;
            self.elections().await;
        } else if let Some(Replica { id: Some(id), is_in_sync: Some(false), .. }) = one {
            self.master(name)?.server.call(&ForgetSlave { id: *id }).await?;
        }
        self.roster.forget(name, one.map(|one| one.address.as_deref().unwrap_or_default()));
        Ok(chosen)
    }
}
