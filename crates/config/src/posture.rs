//! How a sandbox is joined to the network.

use brig_base::words;
use brig_egress::Filter;

words!(
    /// A sandbox's kind of network. The variants are in order, from the most open to the most closed.
    #[derive(Default)]
    Posture { Shared = "shared", #[default] Isolated = "isolated", Offline = "offline" }
);

impl Posture {
    /// The posture that takes effect under `filter`. A sandbox with a policy is never shared, since the other sandboxes
    /// would be a way round the policy.
    pub fn under(self, filter: &Filter) -> Posture {
        if self == Posture::Shared && filter.is_bound() { Posture::Isolated } else { self }
    }

    /// The posture's name with what it means, for the user.
    pub fn sentence(self) -> &'static str {
        match self {
            Posture::Shared => "shared (one network for every sandbox on this host)",
            Posture::Isolated => "isolated (a network of this sandbox's own)",
            Posture::Offline => "offline (no egress)",
        }
    }
}

words!(
    /// What becomes of a connection to a host that no rule names.
    #[derive(Default)]
    Internet { #[default] Open = "open", Ask = "ask" }
);
