"""A real worker in this Python."""


def load(resident, layout=0):
    resident.spawn(None, layout)
    resident.await_spawn()
    return resident.load()[0]
