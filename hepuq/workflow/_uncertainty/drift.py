from hepuq.uncertainty import DriftMonitor as DriftMonitor
