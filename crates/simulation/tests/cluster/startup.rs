//! Opening a store as a broker does, with other replicas' help if it is damaged.

use std::rc::Rc;
use std::sync::Arc;

use sprocket_controller::Client;
use sprocket_protocol::Millis;
use sprocket_protocol::bodies::{Assignment, Report};
use sprocket_replication::{Config, Controller, Host, Master, StartupRepair};
use sprocket_store::{Result, Store};

use crate::broker::in_background;
use crate::damage::{self, LossCause};
use crate::executor::Process;
use crate::network::Node;
use crate::world::World;

struct Starting<'a> {
    world: &'a Rc<World>,
    node: Node,
    process: &'a Process,
    controller: Client,
}

pub(crate) async fn open_store(world: &Rc<World>, node: Node, process: &Process) -> Result<(Store, Config)> {
    let machine = &world.machines[node];
    let (store, config) = world.plan.configs(node, machine.boot.get(), machine.max_feature_level.get());
    let disk = Arc::new(machine.disk());
    loop {
        let open = || Store::open(disk.clone(), store.clone(), world.now(node));
        let failure = match damage::watch(world, node, LossCause::Crash, open) {
            Ok(store) => return Ok((store, config)),
            Err(failure) => failure,
        };
        let repair = StartupRepair::new(failure, (disk.clone(), store.clone()), config.clone(), None, world.now(node))?;
        let host = Starting { world, node, process, controller: world.controllers.client(node, process) };
        repair.run(&world.links.listen(node, process), &host, std::future::pending::<()>()).await?;
        world.count("repairs at start", 1);
    }
}

impl Host for Starting<'_> {
    fn now(&self) -> Millis {
        self.world.now(self.node)
    }

    async fn blocking<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> T {
        let (world, node) = (self.world.clone(), self.node);
        in_background(self.world, self.process, move || damage::watch(&world, node, LossCause::Crash, work)).await
    }

    async fn exclusively<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> T {
        self.blocking(work).await
    }

    fn progressed(&self) {}

    async fn locate_master(&self) -> Result<Master, String> {
        Err("it has not registered".into())
    }
}

impl Controller for Starting<'_> {
    async fn report(&self, report: &Report) -> Result<Assignment, String> {
        self.controller.report(report).await.map_err(|error| error.to_string())
    }
}
