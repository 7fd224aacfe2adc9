//! What the declaration of a setting states. No property has a default, so one that is left out
//! does not compile.

use std::fmt;

use brig_base::Failure;

use crate::flag::Flag;

/// The declaration of a setting whose value is a `T`. `T::default()` is the value that means "off".
pub struct Setting<T: 'static> {
    pub kind: Kind<T>,
    pub flags: &'static [SettingFlag],
    pub variable: Variable,
    /// The files that may have its key.
    pub places: &'static [Place],
    pub default: Initial<T>,
    pub remembered: Remembered,
    pub restricts: Restricts<T>,
    /// Whether the user's own restricting value holds against a Brigfile's target.
    pub binds_targets: bool,
    pub carried: Carried<T>,
    pub approval: Approval<T>,
    /// Its label and lines in `brig plan`, unless it is off or is part of another row.
    pub row: Option<(&'static str, Text<T>)>,
    pub needs: Needs<T>,
    pub change: Change<T>,
    pub in_setup: InSandbox<T>,
    pub in_login: InSandbox<T>,
    pub in_batch: InSandbox<T>,
    /// Its value in a batch's pod, on top of `in_batch`.
    pub on_cluster: InSandbox<T>,
}

/// The type of a setting: how it is written, and how two values of it combine.
pub struct Kind<T> {
    pub is_list: bool,
    /// Reads the words of a file, or with no place those of a flag or variable. There is one word
    /// unless it is a list.
    pub read: fn(&[String], Option<Place>) -> Result<T, String>,
    /// Turns a flag's name and the reason that its value is wrong into the failure.
    pub bad_flag: fn(&str, String) -> Failure,
    pub schema: fn() -> serde_json::Value,
    /// Puts a higher layer's value on top of a lower one's.
    pub stack: fn(&T, &T) -> T,
    pub amend: Amend<T>,
}

/// Takes what a sandbox remembers and what a flag says, and returns what it remembers then.
pub type Amend<T> = fn(Option<&T>, &T) -> Result<Option<T>, String>;

/// One of a setting's flags.
pub struct SettingFlag {
    pub flag: Flag,
    /// The value that the flag stands for. Without one, the setting gets the flag's own values.
    pub means: Option<&'static str>,
}

/// A setting's variable, by what follows `BRIG_` or `BRIG_<AGENT>_`.
#[derive(Clone, Copy)]
pub enum Variable {
    None,
    /// A bad value is an error.
    Strict(&'static str),
    /// A bad value is passed over, as the reference has it.
    Lenient(&'static str),
    /// As `Strict`, but a runtime without [`Capability::Additions`] passes it over, since the
    /// variable is for all of the user's sandboxes.
    WhereSupported(&'static str),
}

/// Where in a file a setting is written.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Place {
    /// The user's config, and the defaults of the administrator's.
    Config,
    /// Under `restrictions`, in the administrator's config. It follows from [`Setting::restricts`].
    Restrictions,
    Profile,
    /// A profile that a Brigfile brings.
    RepositoryProfile,
    Target,
    /// Under a target's `overrides`.
    Overrides,
}

/// A setting's value where no layer gives one.
pub enum Initial<T> {
    Off,
    /// Every profile must give it.
    OfProfile,
    /// This value in a project session, and off elsewhere.
    InProjectSession(T),
    /// This value in a project session that is made now, and off elsewhere.
    InNewProjectSession(T),
}

/// What decides the defaults, and what a sandbox remembers.
#[derive(Clone, Copy, Debug, Default)]
pub struct SessionKind {
    pub is_project: bool,
    pub is_new: bool,
    /// The runtime has [`Capability::Additions`]. Without them, a project session has no defaults.
    pub has_additions: bool,
}

/// What a sandbox's record keeps of a setting.
pub enum Remembered {
    Never,
    Flag,
    FlagInProjectSession,
    /// The value, whichever layer gave it.
    Always,
}

/// Which of a setting's values leave the guest less.
pub enum Restricts<T> {
    /// None does, so an administrator cannot restrict it.
    No,
    /// This one value does.
    When(T),
    By {
        /// Whether a value restricts, whatever the other layers say.
        is_strict: fn(&T) -> bool,
        /// Brings a value within a limit, and returns whether it had asked for more.
        tighten: fn(&mut T, &T) -> bool,
    },
}

/// Whether a target's sandbox still remembers a value once its Brigfile has changed. A value that
/// loosens would cancel what the file has since added.
pub enum Carried<T> {
    Never,
    IfStrict,
    If(fn(&T) -> bool),
}

/// What an approval says of a setting that is not off. Each line ends the sentence "The sandbox may".
pub enum Approval<T> {
    /// The setting gives the guest no more of the host.
    Silent,
    Says(Section, Text<T>),
    /// The plan has the words, since they depend on what the value leads to on the host.
    ByPlan,
}

/// The part of an approval in which a line stands.
#[derive(Clone, Copy, PartialEq)]
pub enum Section {
    Network,
    Programs,
}

/// The lines that describe a value.
pub enum Text<T> {
    Is(&'static str),
    Of(fn(&T) -> Vec<String>),
}

/// What a runtime may lack.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Capability {
    /// The flags and images that the reference's runtimes do not have.
    Additions,
    IsolatedNetwork,
    PublishedPorts,
}

/// What a setting asks of the runtime. A runtime that lacks it refuses the run.
pub enum Needs<T> {
    Nothing,
    UnlessOff(Capability),
    If(Capability, fn(&T) -> bool),
}

/// When a new value reaches a sandbox that is running.
pub enum Change<T> {
    AtOnce,
    AtNextBoot,
    Restarts,
    /// The sandbox restarts when the answer of this function changes.
    RestartsWith(fn(&T) -> bool),
}

/// A sandbox that brig makes for a job of its own.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Purpose {
    Setup,
    Login,
    Batch,
    Cluster,
}

/// A setting's value in a sandbox that has a [`Purpose`].
pub enum InSandbox<T> {
    Same,
    /// It has no use there, so it is off whatever an administrator restricts.
    Unused,
    Is(T),
    Adjusted(fn(&T) -> T),
}

/// The layer that a value came from.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Source {
    #[default]
    Default,
    SystemConfig,
    BuiltInProfile,
    UserConfig,
    Profile,
    Target,
    Overrides,
    Sandbox,
    Variable(String),
    Flag,
    Purpose,
    Restriction,
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Source::Default | Source::Purpose => "default",
            Source::SystemConfig => "system",
            Source::UserConfig => "config",
            Source::BuiltInProfile | Source::Profile => "profile",
            Source::Target => "target",
            Source::Overrides => "overrides",
            Source::Sandbox => "sandbox",
            Source::Variable(name) => name,
            Source::Flag => "flag",
            Source::Restriction => "restriction",
        })
    }
}
