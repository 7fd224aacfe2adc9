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
    /// The setting's label and lines in `brig plan`, which are left out when it is off. It is `None` if the setting is
    /// part of another row.
    pub row: Option<(&'static str, Text<T>)>,
    pub needs: Needs<T>,
    pub change: Change<T>,
    /// The setting's value in the sandbox of a set-up step.
    pub in_setup: InSandbox<T>,
    /// The setting's value in the sandbox of `brig login`.
    pub in_login: InSandbox<T>,
    /// The setting's value in the sandbox of a batch's task.
    pub in_batch: InSandbox<T>,
    /// The setting's value in a batch's pod, on top of `in_batch`.
    pub on_cluster: InSandbox<T>,
}

/// The type of a setting: how it is written, and how two values of it combine.
pub struct Kind<T> {
    pub is_list: bool,
    /// Parses a value from its words. The place is `None` for the words of a flag or a variable. There is one word
    /// unless the setting is a list.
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
    /// A bad value is ignored, as in the Go brig.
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
    /// The setting is off.
    Off,
    /// Every profile must give the setting a value.
    OfProfile,
    /// This value in a project session, and off elsewhere.
    InProjectSession(T),
    /// This value in a project session that is made now, and off elsewhere.
    InNewProjectSession(T),
}

/// The facts about a session that decide its defaults, and what its sandbox remembers.
#[derive(Clone, Copy, Debug, Default)]
pub struct SessionKind {
    pub is_project: bool,
    /// Whether the session is being made now.
    pub is_new: bool,
    /// Whether the runtime has [`Capability::Additions`]. Without that, a project session has no defaults of its own.
    pub has_additions: bool,
}

/// What a sandbox's record keeps of a setting.
pub enum Remembered {
    Never,
    /// The record keeps a value that a flag gave.
    Flag,
    /// The record keeps a value that a flag gave, but only in a project session.
    FlagInProjectSession,
    /// The record keeps the value, whichever layer gave it.
    Always,
}

/// Which of a setting's values restrict the guest.
pub enum Restricts<T> {
    /// No value does, so an administrator cannot restrict the setting.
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
    /// The `plan` crate writes the lines, since they depend on what the value leads to on the host.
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
    /// One fixed line.
    Is(&'static str),
    /// A function that makes the lines from the value.
    Of(fn(&T) -> Vec<String>),
}

/// What a runtime may lack.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Capability {
    /// The flags and images that the Go brig's runtimes do not have.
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

/// The job for which brig makes a sandbox of its own.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Purpose {
    /// Running a target's set-up step.
    Setup,
    /// Running `brig login`.
    Login,
    /// Running a batch's task.
    Batch,
    /// Running a batch's task in a pod of a cluster.
    Cluster,
}

/// A setting's value in a sandbox that has a [`Purpose`].
pub enum InSandbox<T> {
    /// The setting keeps its merged value.
    Same,
    /// The setting has no use there, so it is off whatever an administrator restricts.
    Unused,
    /// The setting has this value.
    Is(T),
    /// The setting has what this function makes of its merged value.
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
    /// A target's `overrides`.
    Overrides,
    /// What the sandbox's record remembers.
    Sandbox,
    Variable(String),
    Flag,
    /// The value that the setting has in a sandbox with a [`Purpose`].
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
