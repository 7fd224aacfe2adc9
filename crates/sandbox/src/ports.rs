//! A sandbox's published ports, which can change whether or not it runs.

use brig_base::progress::Progress;
use brig_base::{Failure, Result, ResultExt};
use brig_config::port::{self, Port, Protocol};
use brig_config::posture::Posture;
use brig_config::settings::ConfigFiles;
use brig_plan::validate;
use brig_runtime::network::Listening;
use brig_state::record::Record;

use crate::resolve::Resolved;
use crate::runtimes::RuntimeSelection;
use crate::sandbox::Sandbox;

/// The first port of the range from which the kernel chooses. Such ports are not reported as unpublished,
/// since programs such as Codex keep one open for their own use.
const FIRST_EPHEMERAL: u16 = 32768;

/// A port of the guest that is published on the host.
pub struct Published {
    pub port: Port,
    /// Whether the port is open on the host now. `None` where the runtime cannot be asked.
    pub is_open: Option<bool>,
    /// Whether the port is open only because the guest listens on it, under `--auto-publish`.
    pub is_automatic: bool,
}

impl RuntimeSelection {
    /// The ports on which the guest listens, and which nothing on the host leads to.
    pub fn unpublished(&self, record: &Record) -> Vec<u16> {
        let runtime =
            self.runtime().ok().filter(|_| record.settings.network != Some(Posture::Offline));
        let Listening { mut ports, automatic } =
            runtime.map(|runtime| runtime.ports().listening(&record.sandbox)).unwrap_or_default();
        let is_published = |guest: u16| {
            record.ports().iter().any(|port| (port.guest, port.protocol) == (guest, Protocol::Tcp))
        };
        ports.retain(|port| {
            *port < FIRST_EPHEMERAL && !automatic.contains(port) && !is_published(*port)
        });
        ports
    }
}

impl Sandbox {
    /// Lists the published ports, sorted by host port.
    pub fn ports(&self) -> Result<Vec<Published>> {
        let ports = self.session.record(&self.context)?.unwrap_or_default().ports().to_vec();
        let open =
            self.runtime().ok().and_then(|runtime| runtime.ports().published(self.name(), &ports));
        let automatic =
            self.runtime().map(|runtime| runtime.ports().listening(self.name()).automatic);
        let automatic =
            automatic.into_iter().flatten().filter_map(|port| port.to_string().parse().ok());
        let mut all = Vec::from_iter(automatic.map(|port| Published {
            port,
            is_open: Some(true),
            is_automatic: true,
        }));
        all.retain(|automatic| !ports.contains(&automatic.port));
        all.extend(ports.into_iter().map(|port| Published {
            is_open: open.as_ref().map(|open| open.contains(&port)),
            port,
            is_automatic: false,
        }));
        all.sort_by_key(|Published { port, .. }| (port.host.port(), port.protocol));
        Ok(all)
    }

    /// Adds ports to the sandbox's record, and opens them at once if it is running.
    pub fn publish(&self, new: &[Port], progress: &dyn Progress) -> Result<()> {
        self.change_ports(new, progress, |ports| {
            let Resolved { mut plan, capabilities, .. } =
                Resolved::from_record(&self.context, &self.session)?;
            if let Some(none) = ConfigFiles::load(&self.context)?.restrictions.publish {
                return Err(validate::restricted(
                    &self.context,
                    "publish",
                    &serde_json::json!(none),
                ));
            } else if let (Posture::Offline, Some(port)) = (plan.settings.network, new.first()) {
                let failure =
                    Failure::general(format!("an offline sandbox cannot publish the port {port}"));
                return Err(failure.action(format!(
                    "first run `brig run -d {} --network isolated`",
                    self.session.reference()
                )));
            }
            port::merge(ports, new).map_err(Failure::usage)?;
            plan.settings.publish.clone_from(ports);
            capabilities.refusal(&plan).filter(|_| plan.runtime.available).map_or(Ok(()), Err)
        })
    }

    /// Closes the named host ports, or all if none is named.
    pub fn unpublish(&self, named: &[String], progress: &dyn Progress) -> Result<()> {
        let reference = self.session.reference();
        let automatic = self.runtime()?.ports().listening(self.name()).automatic;
        self.change_ports(&[], progress, |ports| {
            ports.retain(|_| !named.is_empty());
            named.iter().try_for_each(|text| {
                match port::withdraw(ports, text).map_err(Failure::usage)? {
                    true => Ok(()),
                    false if automatic.iter().any(|port| port.to_string() == *text) => {
                        Err(Failure::general(format!(
                            "--auto-publish keeps {text} open while the guest listens on it"
                        ))
                        .action(format!("brig run --no-auto-publish {reference} -d")))
                    }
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
        edit: impl FnOnce(&mut Vec<Port>) -> Result<()>,
    ) -> Result<()> {
        let ports = self.runtime()?.ports();
        let session = &self.session;
        let _lock = self.lock(progress)?;
        let mut record = session.record(&self.context)?.unwrap_or_else(|| Record {
            sandbox: session.sandbox.clone(),
            agent: session.profile().name.clone(),
            session: session.name.clone(),
            ..Record::default()
        });
        let before = record.ports().to_vec();
        edit(record.settings.publish.get_or_insert_default())?;
        if record.ports() == before {
            return Ok(());
        }
        ports.publish(self.name(), record.ports(), new)?;
        record.save(&self.context).inspect_err(|_| {
            ports.publish(self.name(), &before, &[]).or_log("put the ports back");
        })
    }
}
