# yaml-language-server: $schema=../docs/config.schema.json
version: 1
title: The CP-odd top chromo-electric dipole in dileptonic ttbar
seed: 1
luminosity: 138  # fb^-1

samples:
  ttbar:
    files: ../data_samples/ttbar_dilepton.root
    weight: genWeight
    cross_section: 23.58  # pb
    sum_of_weights: runs
    eft:
      ratios: LHEReweightingWeight
      points: [{}, {ctGIm: 1}, {ctGIm: -1}, {ctGRe: 1}, {ctGRe: -1}, {ctGIm: 1, ctGRe: 1}, {ctGIm: -2, ctGRe: 0.5}]
      parity: {ctGIm: odd, ctGRe: even}
  tWb:
    files: ../data_samples/twb_dilepton.root
    weight: genWeight
    cross_section: 1.774
    sum_of_weights: runs
  Drell-Yan:
    files: ../data_samples/dy_bb.root
    weight: genWeight
    cross_section: 7.35
    sum_of_weights: runs

objects:
  lep: {from: Lepton, where: pt > 10 && abs(eta) < 2.5}
  jet: {from: Jet, where: pt > 21}  # above the samples' 20 GeV, so that the jet scale can move events both ways
  met: {from: MET}

selection:
  two leptons: count(lep) == 2
  opposite sign: sum(lep.charge) == 0
  two jets: count(jet) >= 2

observables:
  cp_net:
    learn: ctGIm
    inputs: {lep: 2, jet: 2, met: 1}
    training: {epochs: 4}
    calibration: temperature
    gate: {fallback: bin}
    conformal: normalized
    model_uncertainty: {events: 4000, draws: 16}  # or true, which takes longer
  lepton_triple:
    expression: (lep[0].eta - lep[1].eta) * sin(lep[0].phi - lep[1].phi)
    parity: odd

systematics:
  lumi: {normalization: 1.016}
  top_rate: {normalization: 1.05, samples: [ttbar, tWb]}
  drell_yan_rate: {normalization: 1.2, samples: [Drell-Yan]}
  lepton_efficiency: {weight: {up: 1 + 0.01 * sum(abs(lep.eta)), down: 1 - 0.01 * sum(abs(lep.eta))}}
  jet_scale: {shift: {Jet_pt: {up: Jet_pt * 1.02, down: Jet_pt * 0.98}}}

inference:
  parameters: [ctGIm]
  confidence: [0.6827, 0.95]
  coverage: {observables: [cp_net]}

bayes:
  observables: [cp_net]
