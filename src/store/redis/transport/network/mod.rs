//! Our own connections: to one server, to a cluster, or to the primary that sentinels name.
//!
//! The redis crate speaks the protocol. Its cluster client and connection manager are not used:
//! they resend and back off on their own schedule, where ours must keep to a call's deadline.

mod cluster;
mod link;
mod pool;
mod sentinel;
pub mod tls;
pub mod url;

use std::rc::Rc;

use futures::future::LocalBoxFuture;
use redis::{Cmd, Value};
use tokio_rustls::TlsConnector;

use self::cluster::{Cluster, Redirect};
use self::link::Dialer;
pub use self::link::{Stream, Watcher};
use self::pool::Pool;
use self::sentinel::Sentinels;
use self::url::{Layout, Target};
use super::failure::Failure;
use super::{Grouping, Node, Transport};
use crate::error::Code;
use crate::tasks::Spawner;

/// Where a key goes if the slot map doesn't say.
enum Home {
    Server(Node),
    Cluster,
    Sentinels(Rc<Sentinels>),
}

pub struct Network {
    pool: Rc<Pool>,
    cluster: Rc<Cluster>,
    home: Home,
}

impl Network {
    pub fn open(
        target: Target,
        tls: Option<TlsConnector>,
        watcher: Option<Rc<dyn Watcher>>,
        spawner: Spawner,
    ) -> Rc<dyn Transport> {
        let pool_for = |login| {
            Pool::new(Dialer {
                login,
                tls: tls.clone(),
                watcher: watcher.clone(),
                spawner: spawner.clone(),
            })
        };
        let pool = pool_for(target.login);
        let home = match target.layout {
            Layout::Direct => Home::Server(target.seeds.first().cloned().unwrap_or_default()),
            Layout::Cluster => Home::Cluster,
            Layout::Sentinel { name, login } => {
                let sentinels = Sentinels::new(pool_for(login), target.seeds.clone(), &name);
                spawner.spawn(sentinels.clone().watch(pool.clone()));
                Home::Sentinels(sentinels)
            }
        };
        Rc::new(Self { cluster: Cluster::new(pool.clone(), spawner, target.seeds), pool, home })
    }

    async fn locate(&self, key: &str) -> Result<Node, Failure> {
        let owner = self.cluster.owner_of(key);
        match &self.home {
            _ if !owner.is_empty() => Ok(owner),
            Home::Server(address) => Ok(address.clone()),
            Home::Sentinels(sentinels) => sentinels.primary().await,
            Home::Cluster => {
                self.cluster.refresh().await?;
                let owner = Some(self.cluster.owner_of(key)).filter(|owner| !owner.is_empty());
                owner.ok_or_else(|| Failure::from_server("CLUSTERDOWN Hash slot not served"))
            }
        }
    }

    async fn run_at(&self, address: &Node, command: &Cmd) -> Result<Value, Failure> {
        let outcome = self.pool.using(address, async |link| link.run(command).await).await;
        match outcome.as_ref().err().and_then(|failure| Redirect::parse(failure, address)) {
            Some(Redirect::Ask { to }) => {
                return self.pool.using(&to, async |link| link.run_asking(command).await).await;
            }
            // The courier sends it again, with a deadline on the new node's clock.
            Some(Redirect::Moved { slot, to }) => self.cluster.moved(slot, &to),
            None => {}
        }
        outcome
    }

    /// Starts to look for a server that took over. Returns whether there could be one.
    fn look_elsewhere(&self) -> bool {
        match &self.home {
            Home::Sentinels(sentinels) => sentinels.forget_primary(),
            _ if self.cluster.is_mapped() => self.cluster.refresh_soon(),
            _ => return false,
        }
        true
    }
}

impl Transport for Network {
    fn run<'a>(
        self: Rc<Self>,
        key: &'a str,
        command: &'a Cmd,
    ) -> LocalBoxFuture<'a, Result<Value, Failure>> {
        Box::pin(async move {
            let address = self.locate(key).await?;
            self.run_at(&address, command).await.map_err(|failure| match failure.error.code {
                Code::Connection if self.look_elsewhere() => Failure::resend(failure.error),
                _ => failure,
            })
        })
    }

    fn grouping(&self) -> Grouping {
        if self.cluster.is_mapped() { Grouping::SameSlot } else { Grouping::Any }
    }

    fn node_of(&self, key: &str) -> Node {
        self.cluster.owner_of(key)
    }

    fn suspect(self: Rc<Self>, key: &str) {
        let owner = self.cluster.owner_of(key);
        self.pool.retain(|address| !owner.is_empty() && *address != owner);
        self.look_elsewhere();
    }

    fn found_cluster(self: Rc<Self>) {
        if !self.cluster.is_mapped() {
            self.cluster.refresh_soon();
        }
    }
}
