//! The virtio-serial port to the supervisor.

use std::fs::{self, File};
use std::io::{self, BufReader};
use std::sync::{Arc, Mutex};

use brig_protocol::{FromGuest, MAX_HOST_FRAME, ToGuest, read_frame, write_frame};

use crate::errors::{ResultExt, retry_until_present};

/// The sending side of the control port, which all threads share.
#[derive(Clone)]
pub struct Port(Arc<Mutex<File>>);

/// The receiving side of the control port.
pub struct Messages(BufReader<File>);

impl Port {
    pub fn open() -> io::Result<(Port, Messages)> {
        let file = retry_until_present(|| {
            let port = fs::read_dir("/sys/class/virtio-ports")?.next();
            let name = port.ok_or(io::ErrorKind::NotFound)??.file_name();
            File::options().read(true).write(true).open(format!("/dev/{}", name.display()))
        })
        .or_cannot("open the control port")?;
        let messages = Messages(BufReader::new(file.try_clone()?));
        Ok((Port(Arc::new(Mutex::new(file))), messages))
    }

    pub fn send(&self, message: &FromGuest) -> io::Result<()> {
        write_frame(&*self.0.lock().expect("panics abort"), message)
    }
}

impl Messages {
    pub fn receive(&mut self) -> io::Result<ToGuest> {
        read_frame(&mut self.0, MAX_HOST_FRAME)
    }
}
