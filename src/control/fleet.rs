//! A replica among the others: what it tells them of itself, and what it knows of them.

use std::sync::Arc;

use arc_swap::ArcSwap;
use serde_json::json;

use super::messages::ReplicaState;
use crate::audit::{Action, Event};
use crate::proxy::Proxy;
use crate::store::StoreError;
use crate::store::fleet::Replica;

pub struct Fleet {
    pub replica: Arc<Replica>,
    peers: ArcSwap<Vec<ReplicaState>>,
    /// The peers that were last seen to enforce another policy.
    differing: ArcSwap<Vec<String>>,
}

impl Fleet {
    pub(super) fn new(replica: Arc<Replica>) -> Self {
        Self { replica, peers: ArcSwap::default(), differing: ArcSwap::default() }
    }

    /// Gives the other replicas as they last introduced themselves.
    pub fn peers(&self) -> Arc<Vec<ReplicaState>> {
        self.peers.load_full()
    }

    pub fn differing(&self) -> usize {
        self.differing.load().len()
    }

    /// Tells the others of this replica, and learns of them.
    pub(super) async fn introduce(&self, proxy: &Proxy, own: &ReplicaState) -> Result<(), StoreError> {
        let peers = self.replica.introduce(&json!(own).to_string()).await?;
        // A replica that has only just registered says nothing yet.
        let peers: Vec<ReplicaState> =
            peers.iter().filter_map(|about| serde_json::from_str(about).ok()).collect();
        let differing = peers.iter().filter(|peer| !peer.agrees_with(own));
        self.report_differing(proxy, differing.map(|peer| peer.replica.clone()).collect());
        self.peers.store(Arc::new(peers));
        Ok(())
    }

    fn report_differing(&self, proxy: &Proxy, replicas: Vec<String>) {
        if *self.differing.swap(Arc::new(replicas.clone())) == replicas {
            return;
        }
        match replicas.join(", ").as_str() {
            "" => tracing::info!("all replicas enforce the same policy again"),
            names => {
                tracing::warn!("the policy differs from that of the replicas {names}; see `outgate replicas`")
            }
        }
        // After a shutdown has ended the chain, standard error alone tells of it.
        let _ = proxy.process.chain.append(Event::Control(&Action::PolicyDiffers { replicas: &replicas }));
    }
}
