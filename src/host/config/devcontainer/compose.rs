//! The keys of devcontainer.json that make a compose service the workspace's container.

use std::path::PathBuf;

use serde_json::Value;

use super::Place;
use super::keys::Keys;
use crate::common::model::dev_container::Compose;
use crate::common::model::report::{Result, closest};
use crate::host::compose::{sources, strings};
use crate::host::state::paths::resolve;

/// Adds the files that trust must cover to `covered`.
pub fn read(keys: &mut Keys<'_>, place: &Place<'_>, covered: &mut Vec<(PathBuf, Vec<u8>)>) -> Result<Compose> {
    let wanted = "a path, or a list of paths";
    let written = keys.take::<Value>("dockerComposeFile", wanted)?.unwrap_or_default();
    let files: Vec<PathBuf> = strings(&written).map(|file| resolve(keys.directory(), file)).collect();
    if files.is_empty() {
        return Err(keys.fault("dockerComposeFile", wanted));
    }
    let model = sources::read(&files, place.invocation, covered)?;

    let Some(service) = keys.take::<String>("service", "a service's name")? else {
        return Err(keys.fault("dockerComposeFile", "a `service` beside it, in which commands run"));
    };
    let run_services: Vec<String> = keys.take("runServices", "a list of services")?.unwrap_or_default();
    let known: Vec<&str> = model.services().map(|(name, _)| name).collect();
    let named = [("service", &service)].into_iter().chain(run_services.iter().map(|name| ("runServices", name)));
    for (key, name) in named {
        if !known.contains(&name.as_str()) {
            let hint = closest(name, &known)
                .map_or(format!("they have {}", known.join(", ")), |meant| format!("did you mean `{meant}`?"));
            return Err(keys.fault(key, &format!("services of the compose files, and `{name}` is none")).hint(hint));
        }
    }
    let first_profile = |name: &String| strings(model.service(name)?.get("profiles")).next().map(String::from);
    Ok(Compose {
        profiles: run_services.iter().chain([&service]).filter_map(first_profile).collect(),
        files,
        service,
        run_services,
        overrides_command: keys.take("overrideCommand", "true or false")?.unwrap_or(false),
        ports: Vec::new(),
        name: model.name().map(String::from),
        summary: model.services().map(|(name, service)| (name.into(), sources::summary(service))).collect(),
    })
}
