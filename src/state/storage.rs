//! Where a process keeps what must outlive it.

use std::net::IpAddr;
use std::sync::Arc;

use super::quota::Backing;
use super::{SharedStore, Store};
use crate::wire::RunId;

#[derive(Clone)]
pub enum Storage {
    Nowhere,
    Folder(Arc<Store>),
    Fleet(SharedStore),
}

impl Storage {
    pub fn folder(&self) -> Option<&Store> {
        if let Self::Folder(store) = self { Some(store) } else { None }
    }

    pub fn fleet(&self) -> Option<&SharedStore> {
        if let Self::Fleet(store) = self { Some(store) } else { None }
    }

    pub(super) fn for_run(&self, run: &RunId) -> Backing {
        match self {
            Self::Nowhere => Backing::Nowhere,
            Self::Folder(store) => Backing::File(store.run_usage_file(run).into()),
            Self::Fleet(store) => store.leases.backing(format!("run {run}")),
        }
    }

    pub(super) fn for_client(&self, address: IpAddr) -> Backing {
        match self {
            Self::Nowhere => Backing::Nowhere,
            Self::Folder(store) => Backing::File(store.client_usage_file(address).into()),
            Self::Fleet(store) => store.leases.backing(address.to_string()),
        }
    }
}
