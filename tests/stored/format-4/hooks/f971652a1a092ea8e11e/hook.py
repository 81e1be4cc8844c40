def hardness(events):
    return events.jet.pt[:, 0]
