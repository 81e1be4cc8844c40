# yaml-language-server: $schema=../docs/config.schema.json
version: 1
title: The CP-odd triple gauge coupling in WZ production
seed: 1
luminosity: 138  # fb^-1

samples:
  WZ:
    files: ../data_samples/wz_3l.root
    weight: genWeight
    cross_section: 0.1697  # pb
    sum_of_weights: runs
    eft:
      ratios: LHEReweightingWeight
      points: [{}, {cWtil: 1}, {cWtil: -1}, {cW: 1}, {cW: -1}, {cWtil: 1, cW: 1}, {cWtil: -2, cW: 0.5}]
      parity: {cWtil: odd, cW: even}
  ZZ:
    files: ../data_samples/zz_lostlepton.root
    weight: genWeight
    cross_section: 0.03963
    sum_of_weights: runs

objects:
  lep: {from: Lepton, where: pt > 10 && abs(eta) < 2.5}
  met: {from: MET}

define:
  # These samples have no jets. For events that do, use the hook `wz`, which takes the neutrino from `met`.
  wz: {hook: "../analyses/one_neutrino.py:wz_without_jets"}

selection:
  three leptons: count(lep) == 3
  total charge: abs(sum(lep.charge)) == 1

observables:
  cp_net:
    learn: cWtil
    inputs: {lep: 3}
    # W+Z outnumbers W-Z, so CP is no symmetry of these events. Imposing it would also cost a third of the information.
    symmetry: mirror
    event_features:
      sum(lep.charge): {cp: odd}
      wz.certainty: even
      wz.log_mass: even
      wz.log_pt: even
      wz.cos2: even
      wz.cos_forward: even
      wz.interference: odd
      wz.interference_valence: {mirror: odd}
    network: {hidden: [32, 16]}
    training: {epochs: 4, weight_decay: 0.3}
  matrix_element:
    expression: wz.interference + wz.interference_valence
    parity: odd
  sin2phi_z:
    label: sin 2φ of the Z decay
    expression: wz.sin2phi_z
    parity: odd
  sin2phi_w:
    label: sin 2φ of the W decay
    expression: wz.sin2phi_w
    parity: odd
  lepton_triple:
    expression: (lep[0].eta - lep[1].eta) * sin(lep[0].phi - lep[1].phi)
    parity: odd

systematics:
  lumi: {normalization: 1.016}
  wz_rate: {normalization: 1.05, samples: [WZ]}
  zz_rate: {normalization: 1.1, samples: [ZZ]}
  lepton_efficiency: {weight: {up: 1 + 0.01 * sum(abs(lep.eta)), down: 1 - 0.01 * sum(abs(lep.eta))}}

inference:
  parameters: [cWtil]
  coverage: {observables: [cp_net]}
