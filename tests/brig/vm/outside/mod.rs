//! Tests that drive large outside programs. Like each module named `outside`, only `make test-all` runs them.

mod cluster;
mod docker;
mod first_run;
mod host_tools;
mod kvm;
mod package_managers;
mod providers;
mod registries;
