//! What the sandbox's name server answers.

use std::net::IpAddr;
use std::sync::Arc;

use hickory_resolver::proto::rr::RData;
use parking_lot::Mutex;

use super::stand_ins::StandIns;
use crate::net::Zone;
use crate::policy::RecordKind;
use crate::proxy::{Proxy, pipeline};
use crate::wire::{Name, Reason};

pub struct SandboxZone {
    pub stand_ins: Arc<Mutex<StandIns>>,
    pub proxy: Arc<Proxy>,
}

impl Zone for SandboxZone {
    fn addresses(&self, name: &Name) -> Vec<IpAddr> {
        self.stand_ins.lock().look_up(name)
    }

    async fn records(&self, name: &Name, kind: RecordKind) -> Result<Option<Vec<RData>>, Reason> {
        pipeline::look_up_records(&self.proxy, name, kind).await
    }
}
