import idna


def host_name(domain):
    return idna.encode(domain).decode().upper()
