# Readmission at four hospitals, on invented data.
defaults: [csv]
path: data
label: readmitted
group: patient
ignore: [admission]
