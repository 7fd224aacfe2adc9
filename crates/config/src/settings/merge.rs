//! Merges the layers into a value and a source for each setting. It reads nothing of the host.

use brig_base::Result;

use super::field::Merged;
use super::property::{Purpose, SessionKind, Source};
use super::table::{ALL, Layer};
use crate::posture::Posture;

/// All that has a say in a sandbox's settings, from the lowest layer to the highest.
#[derive(Clone, Debug, Default)]
pub struct Layers {
    pub session: SessionKind,
    /// The configs, the profile and the target, the lowest first.
    pub files: Vec<(Source, Layer)>,
    /// The settings in the sandbox's record.
    pub remembered: Layer,
    pub variables: Vec<(Source, Layer)>,
    /// Those of the remembered values that the variables must not change.
    pub recorded: Layer,
    pub flags: Layer,
    pub purpose: Option<Purpose>,
    pub restrictions: Layer,
}

impl Layers {
    /// Merges the layers. It fails only for flags that do not fit what the sandbox remembers.
    pub fn merge(&self) -> Result<Merged> {
        let mut merged = Merged::default();
        ALL.iter().for_each(|setting| setting.begin(&mut merged, self.session));
        for (source, layer) in &self.files {
            merged.apply(layer, source);
            // A snapshot is a kind of review, so a file that ends the review ends that too.
            if layer.review == Some(false) && layer.snapshot.is_none() && merged.values.snapshot {
                merged.apply(&Layer { snapshot: Some(false), ..Layer::default() }, source);
            }
        }
        if merged.values.snapshot && !merged.values.review {
            merged.apply(
                &Layer { review: Some(true), ..Layer::default() },
                &merged.sources.snapshot.clone(),
            );
        }

        let flags = with_review(&self.flags);
        let mut kept = self.remembered.clone();
        ALL.iter().try_for_each(|setting| setting.amend(&mut kept, &flags))?;
        merged.apply(&kept.only(|setting| setting.written(&flags).is_none()), &Source::Sandbox);
        self.variables.iter().for_each(|(source, layer)| merged.apply(layer, source));
        merged.apply(&self.recorded, &Source::Sandbox);
        merged.apply(&kept.only(|setting| setting.written(&flags).is_some()), &Source::Flag);
        merged.remembered = kept;

        let restrictions = with_review(&self.restrictions);
        for setting in ALL {
            self.purpose
                .into_iter()
                .for_each(|purpose| setting.apply_purpose(&mut merged, purpose));
            setting.restrict(&mut merged, &restrictions, &flags, self.purpose);
        }
        self.reconcile(&mut merged);
        ALL.iter().for_each(|setting| setting.finish(&mut merged, self.session));
        Ok(merged)
    }

    /// The rules by which one setting follows from another.
    fn reconcile(&self, merged: &mut Merged) {
        let Merged { values, sources, remembered, .. } = merged;
        if !values.review {
            values.snapshot = false;
            remembered.snapshot = None;
        }
        // The Go brig's records have their ports in any order.
        values.publish.sort_by_key(ToString::to_string);
        // Host ports that a file opens for all sandboxes must not keep one sandbox from going offline.
        if values.network == Posture::Offline && remembered.host_ports.is_none() {
            values.host_ports.clear();
        }
        // Only the proxy can keep a token to a scope. A flag or variable that turns it off is refused later. A scope that
        // is only the default gives way to the proxy's setting instead.
        let is_scoped = values.git_scope && sources.git_scope != Source::Default;
        let is_typed = matches!(sources.proxy_secrets, Source::Flag | Source::Variable(_))
            || self.recorded.proxy_secrets.is_some();
        if is_scoped && !is_typed {
            values.proxy_secrets = true;
            sources.proxy_secrets = sources.git_scope.clone();
        }
        // The default is remembered too, since it is only for a session that is new.
        let is_default = sources.proxy_secrets == Source::Default && values.proxy_secrets;
        if is_typed || is_default || is_scoped {
            remembered.proxy_secrets = Some(values.proxy_secrets);
        }
    }
}

/// A copy of the layer in which `snapshot` turns `review` on, unless the layer sets `review` itself.
fn with_review(layer: &Layer) -> Layer {
    Layer { review: layer.review.or(layer.snapshot.filter(|is_on| *is_on)), ..layer.clone() }
}

impl Merged {
    fn apply(&mut self, layer: &Layer, source: &Source) {
        ALL.iter().for_each(|setting| setting.apply(self, layer, source));
    }

    /// What the layers say of `proxySecrets`. It is `None` if none has set it, and the profile's rules then decide.
    pub fn asked_proxy(&self) -> Option<bool> {
        Some(self.values.proxy_secrets)
            .filter(|is_on| *is_on || self.sources.proxy_secrets != Source::Default)
    }

    /// The settings for the record of a batch's pod. The pod has neither config file, so they include every value that
    /// is not a default.
    pub fn for_cluster(mut self) -> Layer {
        for setting in ALL {
            if *setting.source(&self.sources) != Source::Default {
                setting.keep(&mut self);
            }
            setting.apply_purpose(&mut self, Purpose::Cluster);
        }
        // As a remembered list, an empty one would turn protection off.
        self.remembered.protect.take_if(|lines| lines.is_empty() && self.values.protect.is_empty());
        self.remembered
    }
}
