//! A sandbox's published ports, which can change whether or not it runs.

use brig_base::progress::Progress;
use brig_base::{Failure, Result, ResultExt};
use brig_config::port::{self, Port};
use brig_config::posture::Posture;
use brig_state::record::{self, Record};

use crate::resolve::Resolved;
use crate::sandbox::{Sandbox, lock};

pub struct Published {
    pub port: Port,
    /// Absent where the runtime cannot be asked.
    pub is_open: Option<bool>,
}

impl Sandbox<'_> {
    /// Sorted by host port.
    pub fn ports(&self) -> Result<Vec<Published>> {
        let mut ports = self.session.record(self.context)?.unwrap_or_default().ports;
        let open =
            self.runtime().ok().and_then(|runtime| runtime.ports().published(self.name(), &ports));
        ports.sort_by_key(|port| (port.host.port(), port.protocol));
        let published = |port: Port| Published {
            is_open: open.as_ref().map(|open| open.contains(&port)),
            port,
        };
        Ok(ports.into_iter().map(published).collect())
    }

    pub fn publish(&self, new: &[Port], progress: &dyn Progress) -> Result<()> {
        self.change_ports(new, progress, |record| {
            let posture = record.posture.or(self.session.profile().network);
            if let (Some(Posture::Offline), Some(port)) = (posture, new.first()) {
                let failure =
                    Failure::general(format!("an offline sandbox cannot publish the port {port}"));
                return Err(failure.action(format!(
                    "first run `brig run -d {} --network isolated`",
                    self.session.reference()
                )));
            }
            port::merge(&mut record.ports, new).map_err(Failure::usage)?;
            let Resolved { mut plan, capabilities, .. } =
                Resolved::from_record(self.context, &self.session)?;
            plan.ports.clone_from(&record.ports);
            capabilities.refusal(&plan).filter(|_| plan.runtime.available).map_or(Ok(()), Err)
        })
    }

    /// Closes the named host ports, or all if none is named.
    pub fn unpublish(&self, named: &[String], progress: &dyn Progress) -> Result<()> {
        let reference = self.session.reference();
        self.change_ports(&[], progress, |record| {
            record.ports.retain(|_| !named.is_empty());
            named.iter().try_for_each(|text| {
                match port::withdraw(&mut record.ports, text).map_err(Failure::usage)? {
                    true => Ok(()),
                    false => Err(Failure::general(format!(
                        "{reference} publishes nothing on the host port {text}"
                    ))
                    .action(format!("`brig network ls {reference}` lists its ports"))),
                }
            })
        })
    }

    fn change_ports(
        &self,
        new: &[Port],
        progress: &dyn Progress,
        edit: impl FnOnce(&mut Record) -> Result<()>,
    ) -> Result<()> {
        let (ports, session) = (self.runtime()?.ports(), &self.session);
        let _lock = lock(self.context, self.name(), progress)?;
        let mut record = session.record(self.context)?.unwrap_or_else(|| Record {
            version: record::VERSION,
            sandbox: session.sandbox.clone(),
            agent: session.profile().name.clone(),
            session: session.name.clone(),
            ..Record::default()
        });
        let before = record.ports.clone();
        edit(&mut record)?;
        if record.ports == before {
            return Ok(());
        }
        ports.publish(self.name(), &record.ports, new)?;
        record.save(self.context).inspect_err(|_| {
            ports.publish(self.name(), &before, &[]).or_log("put the ports back");
        })
    }
}
