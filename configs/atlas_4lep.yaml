# The four-lepton mass in ATLAS collision data at 13 TeV: 507 events, with the Z and Higgs boson peaks.
#
# Download data_A.4lep.root to data_D.4lep.root into data/atlas_4lep/ at the top of this checkout. They are part of
# the ATLAS Collaboration's 2020 four-lepton Open Data release, DOI 10.7483/OPENDATA.ATLAS.2Y1T.TLGL. Then:
#
#   hepuq run configs/atlas_4lep.yaml -o runs/atlas_4lep
version: 1

samples:
  collisions:
    files:
      - ../data/atlas_4lep/data_A.4lep.root
      - ../data/atlas_4lep/data_B.4lep.root
      - ../data/atlas_4lep/data_C.4lep.root
      - ../data/atlas_4lep/data_D.4lep.root
    tree: mini
    data: true
    units: MeV

objects:
  lep: {from: lep}

selection:
  four leptons: count(lep) >= 4
  neutral: sum(lep[:4].charge) == 0
  flavours pair up: sum(lep[:4].type) in (44, 48, 52)   # 4e, 2e2mu, 4mu

observables:
  m4l:
    expression: sum(lep[:4]).mass
    label: Four-lepton mass [GeV]
    bins: 50
    range: [70, 570]                                    # the outer bins also hold the events beyond
